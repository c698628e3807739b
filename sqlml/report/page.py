"""Renders a model version's charts and tables as one HTML page."""

import html
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sqlml.core.errors import Error
from sqlml.core.formatting import format_html_table, format_value
from sqlml.core.paths import expand_user_path
from sqlml.core.results import Result
from sqlml.data.sources import mask_query
from sqlml.report.figures import Figure

_GENERATOR_TAG = b'<meta name="generator" content="sqlml report">'
_HEADER_BYTE_COUNT = 300  # The number of leading bytes to search for _GENERATOR_TAG.
_MAX_HEADLINE_SCORES = 4
_EXCLUDED_TABLES = ("model", "options", "settings", "holdout", "versions")
_ENVIRONMENT = Environment(
    loader=PackageLoader("sqlml.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True, repr=False)
class Report:
    """A self-contained HTML page, without scripts or external resources."""

    html: str

    def save(self, path: str | os.PathLike[str], replace: bool = False) -> None:
        """Write the page to `path`. Overwrite only an existing report, unless `replace` is set."""
        file = expand_user_path(path)
        if file.is_file() and not replace:
            with file.open("rb") as existing:
                if _GENERATOR_TAG not in existing.read(_HEADER_BYTE_COUNT):
                    raise Error(
                        f"{file} exists, and is not a report. "
                        "Choose another name, or use --replace (replace=True)."
                    )
        if not file.parent.is_dir():
            raise Error(f"The output directory {file.parent} does not exist.")
        file.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        # The iframe isolates the page's styles from the notebook.
        style = "width: 100%; height: 80vh; border: 0"
        return f'<iframe sandbox style="{style}" srcdoc="{html.escape(self.html)}"></iframe>'


def build_report(tables: Mapping[str, Result], figures: Iterable[Figure]) -> Report:
    """Return the page for `figures` and for `tables`, which is the result of `Model.describe`."""
    metadata: dict[str, Any] = dict(tables["model"].rows)
    options: dict[str, Any] = dict(tables["options"].rows)
    baselines = tables.get("baseline", Result()).to_dicts()
    warnings = [f"Held back: {metadata['held_back']}"] if metadata["held_back"] else []
    warnings += [
        f"The model does not beat the baseline ({row['baseline']}) on held-out rows."
        for row in baselines
        if not row["beats_baseline"]
    ]
    option_rows = [(name, value) for name, value in options.items() if value not in (None, (), [])]
    metrics: dict[str, float] = dict(tables["holdout"].rows)
    page = _ENVIRONMENT.get_template("page.html").render(
        format_value=format_value,
        format_html_table=format_html_table,
        source=mask_query(metadata["source"]),
        metadata=metadata,
        target=options.get("target"),
        warnings=warnings,
        headlines=_select_summary_metrics(metrics, baselines, metadata["rows_used"]),
        figures=list(figures),
        tables={
            **{name: table for name, table in tables.items() if name not in _EXCLUDED_TABLES},
            "on held-out rows": tables["holdout"],
            "options": Result(["option", "value"], option_rows),
        },
    )
    return Report(page.strip())


def _select_summary_metrics(
    metrics: Mapping[str, float], baselines: Iterable[Mapping[str, Any]], training_row_count: int
) -> dict[str, float]:
    """Return the metrics for the page's summary, keyed by caption."""
    score_names = [name for name in metrics if not name.startswith(("rows", "top3"))]
    headlines = {f"{name}, held out": metrics[name] for name in score_names[:_MAX_HEADLINE_SCORES]}
    for row in baselines:
        if row["baseline_value"] is not None:
            headlines[f"{row['metric']} of the baseline"] = row["baseline_value"]
    headlines["rows learned from"] = training_row_count
    if "rows" in metrics:
        headlines["rows held out"] = metrics["rows"]
    return {caption.replace("_", " "): value for caption, value in headlines.items()}
