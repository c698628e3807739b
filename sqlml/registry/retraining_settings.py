"""A model's settings for retraining. They apply to all its versions, and can change at any time."""

import re
from dataclasses import dataclass
from datetime import timedelta

from sqlml.core.errors import UsageError
from sqlml.core.options import Options, option

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


@dataclass(frozen=True, kw_only=True)
class RetrainingSettings(Options):
    min_score: float | None = option(
        None,
        float,
        "Hold back a retrained version whose accuracy, R squared, NDCG or skill is below this.",
        at_most=1,
    )
    keep: int = option(
        10, int, "How many of the newest versions to keep.", at_least=1, at_most=1_000_000
    )
    time_limit: str | None = option(None, str, "Stop a training after this long, such as 30m.")
    memory: str | None = option(None, str, "The memory for a training, such as 2GB.")
    workers: int | None = option(
        None, int, "The processes or threads for a training.", at_least=1, at_most=1024
    )
    scheduled: bool = option(True, bool, "Include the model when all are retrained.")
    row_security: bool = option(
        False, bool, "Train from the rows that row-level security shows, instead of failing."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time_limit is not None:
            parse_duration("time_limit", self.time_limit)
            self._set_option("time_limit", _remove_spaces(self.time_limit).lower())
        if self.memory is not None:
            self._set_option("memory", _remove_spaces(self.memory).upper())
            if not re.fullmatch("[1-9][0-9]{0,5}MB|[1-9][0-9]{0,2}GB", self.memory):
                raise UsageError("The option memory takes a size such as 500MB or 2GB.")


def parse_duration(name: str, text: object) -> timedelta:
    """Parse the option `name`, such as 90s, 30m, 26h or 2d, as PostgreSQL parses an interval."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?)([smhd])", _remove_spaces(str(text)).lower())
    if not match or not float(match[1]):
        raise UsageError(f"The option {name} takes a time such as 90s, 30m or 26h, not {text!r}.")
    return timedelta(seconds=float(match[1]) * _SECONDS_PER_UNIT[match[2]])


def _remove_spaces(text: str) -> str:
    return text.replace(" ", "")
