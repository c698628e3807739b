"""Converts between an Options class and command-line options."""

from collections.abc import Sequence
from typing import Any

import click

from sqlml.core.errors import UsageError
from sqlml.core.options import Options, OptionSpec

_KEYWORDS: dict[object, bool | None] = {"true": True, "false": False, "none": None, "": None}


def build_options(options_class: type[Options]) -> list[click.Option]:
    """Return a click option with default None for each declared option, required options first."""
    specs = sorted(options_class.get_specs().items(), key=lambda item: not item[1].required)
    return [_build_option(name, spec, getattr(options_class, name)) for name, spec in specs]


def select_given_values(values: dict[str, Any]) -> dict[str, Any]:
    """Drop the unset options, and unwrap a repeatable option's single value."""
    return {
        name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for name, value in values.items()
        if value not in (None, ())
    }


def parse_grid(options: Options, entries: Sequence[str]) -> dict[str, list[Any]]:
    """Parse OPTION=VALUE,VALUE entries. For a list option, each entry is one candidate list."""
    grid: dict[str, list[Any]] = {}
    for each in entries:
        name, separator, values = each.partition("=")
        if not separator:
            raise UsageError(f"--try takes OPTION=VALUE,VALUE, not {each!r}.")
        name = name.strip().replace("-", "_")
        spec = options.get_specs().get(name)
        if spec is None or spec.kind is list:
            parsed_values = [[value.strip() for value in values.split(",") if value.strip()]]
        else:
            parsed_values = [_parse_value(spec, value.strip()) for value in values.split(",")]
        grid.setdefault(name, []).extend(parsed_values)
    return grid


def _parse_value(spec: OptionSpec, text: str) -> Any:
    """Parse `text` as the option's type. The Options class rejects a value of another type."""
    if spec.kind is str:
        return text or None
    value = _parse_number_or_word(text)
    return _KEYWORDS.get(value, value)


def _build_option(name: str, spec: OptionSpec, default: Any) -> click.Option:
    flag = "--" + name.replace("_", "-")
    help = spec.help
    if default is not None and spec.kind is not list:
        help += f" [default: {default}]"
    if spec.kind is bool:
        return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=help)
    if spec.keyword:
        return click.Option(
            [flag], type=_parse_number_or_word, metavar=f"N|{spec.keyword}", help=help
        )
    kind = str if spec.kind is list else spec.kind
    return click.Option(
        [flag],
        type=click.Choice(spec.choices, case_sensitive=False) if spec.choices else kind,
        multiple=spec.kind is list,
        required=spec.required,
        help=help,
    )


def _parse_number_or_word(text: str) -> int | float | str:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return text.lower()
