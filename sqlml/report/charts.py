"""Draws query results with Matplotlib. Each chart reads its columns by position."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sqlml.core.formatting import format_value
from sqlml.core.results import Result, Row

Chart = Callable[[Figure, Result], None]

_BLUE, _ORANGE, _GRAY, _GRID_COLOR = "#2a6fb0", "#d9772b", "#8793a0", "#edf0f3"
_HALF_WIDTH_INCHES, _FULL_WIDTH_INCHES, _HEIGHT_INCHES = 5.3, 11.0, 3.2
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # Emit <text> elements, so that the browser selects the fonts.
    "text.parse_math": False,
    "font.size": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GRAY,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "date.converter": "concise",
}


def render_svg(draw_chart: Chart, rows: Result) -> tuple[str, bool]:
    """Return the chart as an SVG element, and whether it needs the full width of the page."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((_HALF_WIDTH_INCHES, _HEIGHT_INCHES), layout="constrained")
        draw_chart(figure, rows)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Type"]))
    document = svg.getvalue()
    return document[document.index("<svg") :], figure.get_figwidth() > _HALF_WIDTH_INCHES


def draw_bars(figure: Figure, rows: Result) -> None:
    """Draw rows of (name, length, ...), and label each bar with the last column."""
    names = [_truncate_text(row[0], 70) for row in rows]
    _resize_figure(figure, max(map(len, names)) > 36, 0.7 + 0.22 * len(rows))
    axes = figure.subplots()
    _plot_bars(axes, names, _get_floats(rows, 1), [format_value(row[-1]) for row in rows])
    axes.set_xlabel(_format_column_name(rows, 1))


def draw_grouped_bars(figure: Figure, rows: Result) -> None:
    """Draw rows of (group, name, length), with a subplot for each group."""
    groups = _group_rows(rows)
    column_count = min(len(groups), 4)
    row_count = math.ceil(len(groups) / column_count)
    _resize_figure(figure, column_count > 2, 1.8 * row_count)
    for position, (group, group_rows) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(row_count, column_count, position)
        names = [_truncate_text(row[1], 22) for row in group_rows]
        _plot_bars(axes, names, _get_floats(group_rows, 2))
        axes.set_title(_truncate_text(group, 24), loc="left", fontsize=9, fontweight="bold")
        axes.set_xticks([])
        axes.spines["bottom"].set_visible(False)


def draw_curve(figure: Figure, rows: Result) -> None:
    """Draw rows of (x, y, label), where x and y are in [0, 1]."""
    axes = _create_axes(figure, rows)
    axes.plot(_get_floats(rows, 0), _get_floats(rows, 1), color=_BLUE, linewidth=2)
    axes.set(xlim=(-0.01, 1.01), ylim=(0, 1.02), ylabel=_format_column_name(rows, 1))
    axes.set_title(f"label: {_truncate_text(rows[0][2])}", loc="right", fontsize=8.5, color=_GRAY)


def draw_roc_curve(figure: Figure, rows: Result) -> None:
    draw_curve(figure, rows)
    figure.axes[0].plot([0, 1], [0, 1], color=_GRAY, linestyle=":")


def draw_proportions(figure: Figure, rows: Result) -> None:
    """Draw rows of (x, y1, y2) as two lines, where y1 and y2 are in [0, 1]."""
    axes = _create_axes(figure, rows)
    for index, color in ((1, _BLUE), (2, _ORANGE)):
        name = _format_column_name(rows, index)
        axes.plot(_get_floats(rows, 0), _get_floats(rows, index), ".-", color=color, label=name)
    axes.set_ylim(0, 1.02)
    axes.legend(loc="lower left")


def draw_dual_axes(figure: Figure, rows: Result) -> None:
    """Draw rows of (integer x, y1, y2), with y1 on the left axis and y2 on the right."""
    left = _create_axes(figure, rows)
    for axes, index, color in ((left, 1, _BLUE), (left.twinx(), 2, _ORANGE)):
        axes.plot(_get_floats(rows, 0), _get_floats(rows, index), "o-", color=color, markersize=4)
        axes.set_ylabel(rows.columns[index], color=color)
    left.xaxis.set_major_locator(MaxNLocator(integer=True))


def draw_residuals(figure: Figure, rows: Result) -> None:
    """Draw rows of (x, y, lower, upper), with a reference line at y = 0."""
    axes = _create_axes(figure, rows)
    _plot_band(axes, _get_floats(rows, 0), rows.rows, 1, _BLUE)
    axes.axhline(0, color=_GRAY, linestyle=":")
    axes.set_ylabel("residual")


def draw_error_bars(figure: Figure, rows: Result) -> None:
    """Draw rows of (integer x, y, lower, upper)."""
    axes = _create_axes(figure, rows)
    x, y, lower, upper = (_get_floats(rows, index) for index in range(4))
    axes.vlines(x, lower, upper, color=_BLUE, alpha=0.25, linewidth=8)
    axes.plot(x, y, "o-", color=_BLUE)
    axes.set(xlim=(x[0] - 0.6, x[-1] + 0.6), ylabel=_format_column_name(rows, 1))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def draw_forecasts(figure: Figure, rows: Result) -> None:
    """Draw rows of (series, time, time_number, value, forecast, lower, upper), by series."""
    groups = _group_rows(rows)
    column_count = min(len(groups), 2)
    row_count = math.ceil(len(groups) / column_count)
    figure.set_size_inches(_FULL_WIDTH_INCHES, 1.2 + 2.2 * row_count)
    for position, (series, steps) in enumerate(groups.items(), 1):
        axes = figure.add_subplot(row_count, column_count, position)
        x = [row[1] or row[2] for row in steps]
        axes.plot(x, _get_floats(steps, 3), ".-", color=_BLUE, markersize=3, linewidth=1.2)
        _plot_band(axes, x, steps, 4, _ORANGE)
        axes.grid(color=_GRID_COLOR)
        axes.set_title(_truncate_text(series, 60), loc="left", fontsize=9, fontweight="bold")


def draw_confusion_matrix(figure: Figure, rows: Result) -> None:
    """Draw rows of (actual, predicted, row_count), with colors normalized per actual label."""
    totals = {label: sum(_get_floats(group, 2)) for label, group in _group_rows(rows).items()}
    y_names = sorted(totals)
    x_names = [*y_names, *sorted({row[1] for row in rows} - totals.keys())]
    cells = {
        (actual, predicted): (float(count) / totals[actual], f"{int(count):,}")
        for actual, predicted, count in rows
    }
    axes = _plot_heat_map(figure, y_names, x_names, cells, "Blues", (0, 1))
    axes.set(xlabel="predicted", ylabel="actual")


def draw_z_scores(figure: Figure, rows: Result) -> None:
    """Draw rows of (y name, x name, z-score) as a diverging heat map."""
    y_names, x_names = (list(dict.fromkeys(row[index] for row in rows)) for index in (0, 1))
    cells = {(y, x): (z_score, f"{z_score:+.1f}") for y, x, z_score in rows if z_score is not None}
    _plot_heat_map(figure, y_names, x_names, cells, "RdBu", (-2.5, 2.5))


def draw_tree(figure: Figure, rows: Result) -> None:
    """Draw rows of (node, depth, condition, label, value, row_count), numbered in heap order."""
    max_depth = max(row[1] for row in rows)
    figure.set_size_inches(_FULL_WIDTH_INCHES, 0.9 + max_depth)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(max_depth + 0.45, -0.45))
    axes.set_axis_off()
    points = {node: ((node + 0.5) / 2**depth - 1, depth) for node, depth, *_ in rows}
    for node, depth, condition, label, value, row_count in rows:
        if node > 1:
            axes.plot(*zip(points[node // 2], points[node], strict=True), color=_GRAY, linewidth=1)
        shows_split = condition is not None and depth < max_depth
        prediction = f"{_truncate_text(label, 18)}\n" * (label is not None) + format_value(value)
        text = textwrap.fill(_truncate_text(condition, 84), 30) if shows_split else prediction
        fill = "white" if shows_split else "#e9ecef" if condition else "#dbe9f6"
        box = {"boxstyle": "round,pad=0.45", "facecolor": fill, "edgecolor": _GRAY}
        axes.text(*points[node], f"{text}\n{row_count:,} rows", ha="center", va="center", bbox=box)


def _plot_bars(
    axes: Axes, names: Sequence[str], lengths: Sequence[float], bar_labels: Sequence[str] = ()
) -> None:
    colors = [_ORANGE if length < 0 else _BLUE for length in lengths]
    bars = axes.barh(range(len(names)), lengths, color=colors, height=0.7)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    if bar_labels:
        axes.bar_label(bars, bar_labels, padding=3, fontsize=7.5, color="#5d6b7a")
        axes.margins(x=0.22)


def _plot_band(axes: Axes, x: Sequence[Any], rows: Sequence[Row], index: int, color: str) -> None:
    """Plot column `index` as a line, and the next two columns as its lower and upper bounds."""
    y, lower, upper = (_get_floats(rows, index + offset) for offset in range(3))
    axes.fill_between(x, lower, upper, color=color, alpha=0.18, linewidth=0)
    axes.plot(x, y, ".-", color=color, markersize=4)


def _plot_heat_map(
    figure: Figure,
    y_names: Sequence[Any],
    x_names: Sequence[Any],
    cells: dict[Any, tuple[float, str]],
    color_map: str,
    limits: tuple[float, float],
) -> Axes:
    """Plot `cells`, which maps (y name, x name) to a value within `limits` and its text."""
    max_name_length = max(len(_truncate_text(name)) for name in x_names)
    height = max(_HEIGHT_INCHES, 1 + 0.3 * len(y_names) + 0.035 * max_name_length)
    _resize_figure(figure, len(x_names) > 8, height)
    axes = figure.subplots()
    values = [[cells.get((y, x), (0, ""))[0] for x in x_names] for y in y_names]
    axes.pcolormesh(values, cmap=color_map, vmin=limits[0], vmax=limits[1], edgecolors="white")
    for (y, x), (value, text) in cells.items():
        color = "white" if abs(value) > 0.6 * limits[1] else "black"
        center = x_names.index(x) + 0.5, y_names.index(y) + 0.5
        axes.text(*center, text, ha="center", va="center", color=color)
    is_crowded = max_name_length * len(x_names) > 45
    style: dict[str, Any] = {"rotation": 35, "ha": "right"} if is_crowded else {}
    axes.set_xticks([n + 0.5 for n in range(len(x_names))], map(_truncate_text, x_names), **style)
    axes.set_yticks([n + 0.5 for n in range(len(y_names))], map(_truncate_text, y_names))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes


def _resize_figure(figure: Figure, is_wide: bool, height_inches: float) -> None:
    figure.set_size_inches(_FULL_WIDTH_INCHES if is_wide else _HALF_WIDTH_INCHES, height_inches)


def _create_axes(figure: Figure, rows: Result) -> Axes:
    """Add axes with grid lines, and label the x axis with the name of the first column."""
    axes = figure.subplots()
    axes.grid(color=_GRID_COLOR)
    axes.set_axisbelow(True)
    axes.set_xlabel(_format_column_name(rows, 0))
    return axes


def _group_rows(rows: Result) -> dict[Any, list[Row]]:
    """Group `rows` by their first column."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[0], []).append(row)
    return groups


def _get_floats(rows: Iterable[Row], index: int) -> list[float]:
    """Return column `index`, with NaN for each NULL or infinite value."""
    values = (row[index] for row in rows)
    return [float(x) if x is not None and math.isfinite(x) else math.nan for x in values]


def _format_column_name(rows: Result, index: int) -> str:
    return rows.columns[index].replace("_", " ")


def _truncate_text(value: Any, max_length: int = 26) -> str:
    """Format `value`, and replace its middle with an ellipsis if it exceeds `max_length`."""
    text, half = format_value(value), max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"
