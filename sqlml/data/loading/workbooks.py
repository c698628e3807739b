"""Copies a workbook's sheet to CSV, so that the CSV rules detect its header and types."""

import csv
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetVisibleEnum,
)

from sqlml.core.errors import Error, suggest_name
from sqlml.core.progress import ProgressLogger


def copy_sheet(path: Path, copy: Path, name: str | None, logger: ProgressLogger) -> None:
    try:
        with (
            CalamineWorkbook.from_path(path) as workbook,
            copy.open("w", encoding="utf-8", newline="") as output,
        ):
            if name is None:
                sheet = _get_first_sheet(workbook, path, logger)
            else:
                sheet = _get_named_sheet(workbook, path, name)
            rows = (map(_format_cell, row) for row in sheet.iter_rows(preserve_errors=True))
            csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    except (CalamineError, OSError) as error:
        raise Error(f"Cannot read {path} as a workbook: {error}") from None


def _get_first_sheet(
    workbook: CalamineWorkbook, path: Path, logger: ProgressLogger
) -> CalamineSheet:
    """Return the first sheet that is visible and not empty."""
    visible = SheetVisibleEnum.Visible
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
    sheet = next((each for each in sheets if each.start), None)
    if sheet is None:
        raise Error(f"The workbook {path} is empty.")
    if others := [f'"{name}"' for name in workbook.sheet_names if name != sheet.name]:
        logger.warn(
            f'Read the sheet "{sheet.name}" of {path.name}, and not {", ".join(others)}. '
            "Load another with --sheet (sheet=)."
        )
    return sheet


def _get_named_sheet(workbook: CalamineWorkbook, path: Path, name: str) -> CalamineSheet:
    for each in workbook.sheet_names:
        if each.strip().casefold() == name.strip().casefold():
            return workbook.get_sheet_by_name(each, load_merged_cells=False)
    raise Error(
        f'There is no sheet "{name}" in {path}.{suggest_name(name, workbook.sheet_names, "sheets")}'
    )


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    # Remove the suffix ".0", because a workbook stores integers as doubles.
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
