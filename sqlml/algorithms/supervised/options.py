"""The option groups of the algorithms that predict a target."""

from dataclasses import dataclass
from numbers import Real

from sqlml.algorithms.base import Algorithm
from sqlml.core.errors import UsageError
from sqlml.core.options import Options, option
from sqlml.preprocessing.encoder import ReservedColumns


@dataclass(frozen=True, kw_only=True)
class SupervisedOptions(Algorithm):
    target: str = option(None, str, "The column to predict.", required=True)
    holdout: float = option(
        0.1,
        float,
        "The fraction of rows to evaluate on before training on all.",
        at_least=0,
        below=1,
    )
    key: str | None = option(
        None, str, "Rows with the same value in this column are held out together."
    )

    @property
    def predicts_numbers(self) -> bool:
        return False

    @property
    def predicts_labels(self) -> bool:
        return self.target is not None and not self.predicts_numbers

    @property
    def learns_from_holdout(self) -> bool:
        """Whether the stored model depends on the holdout, so cross-validation must keep it."""
        return False

    @property
    def reserved_columns(self) -> ReservedColumns:
        return ReservedColumns(
            target=self.target,
            key=self.key,
            watermark=self.watermark,
            is_target_numeric=self.predicts_numbers,
        )


@dataclass(frozen=True, kw_only=True)
class DecisionOptions(Options):
    calibrate: bool | None = option(False, bool, "Fit the probabilities to the held-out rows.")
    threshold: float | str | None = option(
        None,
        float,
        "With two labels: predict the positive one from this probability up.",
        keyword="auto",
        at_least=1e-12,
        below=1,
    )
    threshold_metric: str = option(
        "f1",
        str,
        "The metric that the threshold auto maximizes on the held-out rows.",
        choices=("f1", "balanced_accuracy", "accuracy"),
    )
    positive: str | None = option(
        None, str, "The label that the threshold and the curves are about. Of two, the later one."
    )


@dataclass(frozen=True, kw_only=True)
class ClassifierOptions(DecisionOptions, SupervisedOptions):
    def __post_init__(self) -> None:
        self._set_option("positive", _format_label(self.positive))
        super().__post_init__()
        if self.threshold_metric != DecisionOptions.threshold_metric and self.threshold != "auto":
            raise UsageError("The option threshold_metric goes with the threshold auto.")
        if self.predicts_numbers and (self.adjusts_scores or self.positive is not None):
            raise UsageError(
                f'"{self.target}" is predicted as a number, which takes no threshold, positive or '
                "calibrate. To predict it as a label, set task to classification."
            )
        if (self.calibrate or self.threshold == "auto") and not self.holdout:
            name = "calibrate" if self.calibrate else "threshold auto"
            raise UsageError(f"The option {name} learns from held-out rows, so it needs a holdout.")

    @property
    def calibration_method(self) -> str | None:
        return "isotonic" if self.calibrate else None

    @property
    def is_isotonic(self) -> bool:
        """Whether `DecisionSteps` calibrates the probabilities, by isotonic regression."""
        return self.calibration_method == "isotonic"

    @property
    def scales_temperature(self) -> bool:
        """Whether `TemperatureSteps` calibrates the probabilities, by temperature scaling."""
        return self.calibration_method == "temperature"

    @property
    def adjusts_scores(self) -> bool:
        return self.is_isotonic or self.threshold is not None

    @property
    def learns_decision(self) -> bool:
        return self.is_isotonic or self.threshold == "auto"

    @property
    def learns_from_holdout(self) -> bool:
        return self.learns_decision or self.scales_temperature


@dataclass(frozen=True, kw_only=True)
class CalibratedClassifierOptions(ClassifierOptions):
    """The options of a classifier whose raw scores are not reliable log probabilities."""

    calibrate: bool | None = option(
        None, bool, "Fit the probabilities to unseen rows. On by default, unless holdout is 0."
    )
    calibration: str = option(
        "temperature",
        str,
        "How to calibrate. isotonic is the other classifiers' method, on the held-out rows.",
        choices=("temperature", "isotonic"),
        stored_default="isotonic",
    )

    @property
    def calibration_method(self) -> str | None:
        is_calibrated = bool(self.holdout) if self.calibrate is None else self.calibrate
        return self.calibration if is_calibrated else None


@dataclass(frozen=True, kw_only=True)
class TaskOptions(ClassifierOptions):
    """The options of an algorithm that supports both classification and regression."""

    task: str = option(
        "auto",
        str,
        "Whether the target is a label or a number.",
        choices=("auto", "classification", "regression"),
    )

    @property
    def predicts_numbers(self) -> bool:
        return self.task == "regression"


def _format_label(value: object) -> object:
    """Convert a boolean or numeric `value` to the text format of a stored label."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, Real) else value
