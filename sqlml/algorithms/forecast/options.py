"""The options of a forecast."""

from dataclasses import dataclass

from sqlml.core.options import option
from sqlml.preprocessing.options import NumberParsingOptions

MAX_STEPS = 10_000
MAX_PERIOD = 1_500


@dataclass(frozen=True, kw_only=True)
class ForecastOptions(NumberParsingOptions):
    time: str = option(None, str, "The column of dates, times or whole numbers.", required=True)
    value: str = option(None, str, "The column to forecast.", required=True)
    by: str | None = option(None, str, "The column that identifies a row's series.")
    period: int | None = option(
        None,
        int,
        "The number of steps in a seasonal cycle, or 1 for none. It is inferred by default.",
        at_least=1,
        at_most=MAX_PERIOD,
    )
    trend: str = option(
        "auto", str, "The kind of trend.", choices=("auto", "none", "damped", "linear")
    )
    seasonal: str = option(
        "auto", str, "The kind of seasons.", choices=("auto", "additive", "multiplicative")
    )
    confidence: float = option(
        0.95,
        float,
        "The coverage probability of the prediction intervals.",
        at_least=0.5,
        at_most=0.999,
    )
    repeats: str = option(
        "mean", str, "How to aggregate the rows of one time.", choices=("mean", "sum")
    )
    gaps: str = option(
        "unknown", str, "The value of a step that has no rows.", choices=("unknown", "zero")
    )
    backtest: int | None = option(
        None,
        int,
        "The number of final steps to evaluate on before training on all. 0 skips it.",
        at_least=0,
        at_most=MAX_STEPS,
    )
    time_type: str | None = option(
        None,
        str,
        "The type of the forecast's times, for text or numbers like 202403. Inferred by default.",
        choices=("date", "timestamp"),
    )
    date_order: str | None = option(
        None,
        str,
        "How to read text such as 3/1/2024. It is inferred by default.",
        choices=("month-first", "day-first"),
    )

    @property
    def holdout(self) -> bool:
        """Whether training runs a backtest. The setting `min_score` requires a backtest."""
        return self.backtest != 0
