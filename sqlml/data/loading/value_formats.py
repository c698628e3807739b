"""The text formats of numbers, booleans and dates. Each list is in order of preference.

sql/loading/conversions.sql has the SQL of each parser.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

# Pairs of decimal separators and date orders that parse 1,234 or 01/02/2024 differently.
CONFLICTING_CONVENTIONS = {"point": "comma", "comma": "point", "dmy": "mdy", "mdy": "dmy"}
FLOAT_TYPES = ("FLOAT", "DOUBLE")

# This pattern rejects a leading zero or plus sign, which indicates an ID or a phone number.
STRICT_INTEGER = r"(0|[1-9]\d*)"
LENIENT_INTEGER = r"\+?\d+"
_DOUBLE_SAFE_INTEGER = r"(0|[1-9]\d{0,14})"
_EXPONENT = r"([eE][-+]?\d+)?"
_CURRENCY_SYMBOL = r"([A-Z]{0,2}\$|\p{Sc})"
_CURRENCY_CODE = "(USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr|zł|Kč)"
_UNIT_PREFIX = rf"({_CURRENCY_SYMBOL}\pZ*|{_CURRENCY_CODE}\pZ+)"
_UNIT_SUFFIX = rf"(\pZ?({_CURRENCY_SYMBOL}|%)|\pZ{_CURRENCY_CODE})"

_YEAR_FIRST_DATE = r"\d{4}[-./]\d\d?[-./]\d\d?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_MONTH_NAME = r"[A-Za-z]{3,9}\.?"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIMESTAMP = rf"{_ISO_DATE}([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_DATE_ORDERS = {
    None: "dates",
    "dmy": "dates with the day first",
    "mdy": "dates with the month first",
}

Parser = Literal[
    "cast",
    "number",
    "amount",
    "full_width_number",
    "boolean_word",
    "time",
    "date",
    "date_and_time",
    "strptime",
    "excel",
]


@dataclass(frozen=True)
class ValueFormat:
    UNIT_PATTERN: ClassVar = f"{_CURRENCY_SYMBOL}|{_CURRENCY_CODE}|%"
    TIME_PATTERN: ClassVar = r"\d\d?:\d\d(:\d\d(\.\d+)?)?(\pZ?[AaPp][Mm])?"
    TIME_SUFFIX_PATTERN: ClassVar = f"(T|,? +){TIME_PATTERN}"

    description: str
    type: str
    pattern: str  # A regular expression that must match the whole value.
    parser: Parser
    convention: str | None = None  # A key of CONFLICTING_CONVENTIONS.
    strptime_format: str | None = None  # The format string for strptime, as a SQL literal.
    assumes_utc: bool = False
    rejects_decimal_point: bool = False  # If true, 1.234 is invalid instead of parsed as 1234.
    is_standard: bool = False  # If true, values are converted without a warning.
    # If true, the format is ambiguous and is used only if --type selects it.
    requires_explicit_type: bool = False

    @property
    def kind(self) -> str:
        """The first word of the description: numbers, dates, times or booleans."""
        return self.description.split()[0].rstrip(",")


def build_number_formats(type: str, integer: str) -> list[ValueFormat]:
    """Return the formats of numbers whose ungrouped integer part matches the pattern `integer`."""
    space_grouped = rf"({integer}|[1-9]\d{{0,2}}([\pZ'’]\d{{3}}){{1,4}})"
    # The second alternative is the Indian grouping, as in 1,20,000.
    comma_grouped = r"[1-9]\d{0,2}(,\d{3}){1,4}|[1-9]\d?(,\d\d){1,5},\d{3}"
    point_grouped = r"[1-9]\d{0,2}(\.\d{3}){1,4}"
    decimal_point = rf"(({space_grouped}|{comma_grouped})(\.\d+)?|\.\d+){_EXPONENT}"
    before_comma = f"({space_grouped}|{point_grouped})"
    decimal_comma = rf"{before_comma}(,\d+)?{_EXPONENT}"
    # After a currency, a comma followed by three digits is a group separator: $1,200 is not 1.2.
    comma_price = rf"{before_comma}(,\d\d?|,\d{{4,}})?"
    standard = rf"-?({integer}(\.\d*)?|\.\d+){_EXPONENT}|NaN|nan|-?(inf|Inf|Infinity)"
    with_point, with_comma = "numbers with a decimal point", "numbers with a decimal comma"
    return [
        ValueFormat("numbers", type, f"-?{integer}", "number", is_standard=True),
        ValueFormat(with_point, type, standard, "number", "point", is_standard=True),
        *(
            ValueFormat(description, type, _build_amount_pattern(number, price), "amount", mark)
            for description, number, price, mark in [
                ("numbers", space_grouped, space_grouped, None),
                (with_point, decimal_point, decimal_point, "point"),
                (with_comma, decimal_comma, comma_price, "comma"),
            ]
        ),
    ]


def _build_amount_pattern(number: str, price: str) -> str:
    """Return a regex for a signed `number` with an optional unit, or a currency and `price`."""
    amount = f"({number}{_UNIT_SUFFIX}?|{_UNIT_PREFIX}{price})"
    negative = rf"[-−]{amount}|{amount}-|\({amount}\)|{_UNIT_PREFIX}([-−]{price}|\({price}\))"
    return f"{amount}|{negative}"


def build_date_formats(
    type: str, year: str = r"\d{4}", allows_time: bool = True
) -> list[ValueFormat]:
    """Return the formats for DATE, TIMESTAMP or TIMESTAMPTZ. `year` is a pattern."""
    named_month = f"{_DAY}[-./ ]+{_MONTH_NAME}[-/, ]+{year}|{_MONTH_NAME}[- ]{_DAY}[-, ]+{year}"
    year_last = rf"|\d\d?[-./]\d\d?[-./]{year}"
    time = f"({ValueFormat.TIME_SUFFIX_PATTERN})?" if allows_time else ""
    iso = _ISO_DATE if type == "DATE" else _ISO_TIMESTAMP
    formats = [ValueFormat("dates", type, iso, "cast", is_standard=True)]
    for order, description in _DATE_ORDERS.items():
        pattern = f"({_YEAR_FIRST_DATE}|{named_month}{year_last if order else ''}){time}"
        parser: Parser = "date_and_time" if allows_time else "date"
        formats.append(ValueFormat(description, type, pattern, parser, order))
    return [_OFFSET_FORMAT, *map(_apply_utc_default, formats)] if type == "TIMESTAMPTZ" else formats


def build_strptime_format(type: str, literal: str) -> ValueFormat:
    format = ValueFormat(f"dates like {literal}", type, ".*", "strptime", strptime_format=literal)
    return format if "%z" in literal.lower() else _apply_utc_default(format)


def build_excel_date_format(type: str) -> ValueFormat:
    """Return the format of Excel serial dates, as stored in cells without a date format."""
    format = ValueFormat("Excel's day numbers", type, r"[1-9]\d{2,4}(\.\d+)?", "excel")
    return _apply_utc_default(format)


def _apply_utc_default(format: ValueFormat) -> ValueFormat:
    if format.type != "TIMESTAMPTZ":
        return format
    description = f"{format.description}, in UTC"
    return replace(format, description=description, assumes_utc=True, is_standard=False)


_FULL_WIDTH_FORMAT = ValueFormat(
    "numbers in full-width digits",
    "DOUBLE",
    "[-－]?([0０]|[1-9１-９][0-9０-９]{0,14})([.．][0-9０-９]+)?",
    "full_width_number",
)
_OFFSET_FORMAT = ValueFormat(
    "times with an offset",
    "TIMESTAMPTZ",
    rf"{_ISO_TIMESTAMP}( ?(Z|[-+]\d\d(:?\d\d)?)| UTC)",
    "cast",
    is_standard=True,
)
TIME_FORMAT = ValueFormat("times", "TIME", ValueFormat.TIME_PATTERN, "time", is_standard=True)
BOOLEAN_FORMATS = [
    ValueFormat("booleans", "BOOLEAN", "(?i)true|false", "cast", is_standard=True),
    ValueFormat("booleans", "BOOLEAN", "(?i)true|false|yes|no|[tfyn01]", "boolean_word"),
]

# The candidate formats for a column whose type neither --type nor an existing table specifies.
INFERRED_FORMATS = [
    ValueFormat("numbers", "BIGINT", f"-?{STRICT_INTEGER}", "cast", is_standard=True),
    *build_number_formats("DOUBLE", _DOUBLE_SAFE_INTEGER),
    _FULL_WIDTH_FORMAT,
    BOOLEAN_FORMATS[0],
    *build_date_formats("DATE", allows_time=False),
    *build_date_formats("TIMESTAMP"),
    _OFFSET_FORMAT,
    # With a two-digit year, as in 01/02/03, the field order and the century are ambiguous.
    *(
        replace(format, requires_explicit_type=True)
        for format in build_date_formats("TIMESTAMP", r"\d\d")
        if format.convention
    ),
]
