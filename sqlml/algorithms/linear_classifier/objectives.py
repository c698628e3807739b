"""The objective functions of logistic regression and the linear SVM."""

from statistics import NormalDist

from sqlml.algorithms import distributions
from sqlml.algorithms.linear_options import LinearOptions
from sqlml.plans.plan import Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.options import MAX_TERMS

# With 10^8 degrees of freedom, Student's t matches the normal distribution to about seven digits.
_NORMAL_DEGREES_OF_FREEDOM = 10**8


class Objective:
    """A loss and its penalty, as defined in sql/linear_classifier/train.sql."""

    loss: str  # "logistic" or "hinge"
    is_one_vs_rest: bool
    max_coefficients: int
    tolerance: float  # convergence threshold for the Newton decrement, per unit of row weight
    convergence_advice: str
    summary_heading: str  # `sqlml show` prints the statement show_<summary_heading>
    is_penalized = True
    l1 = 0.0
    critical_z: float | None = None  # the half-width of a confidence interval, in standard errors

    def fit_score_scale(
        self, templates: TemplateContext, scores: Query, max_sharpness: float
    ) -> str:
        """Return SQL for the factor that converts the training rows' `scores` to log odds."""
        return "1"

    def compute_p_values(self, templates: TemplateContext) -> Query | None:
        """Return the p-values of the coefficients in `estimates`, or None if they are undefined."""
        return None


class LogisticObjective(Objective):
    loss = "logistic"
    is_one_vs_rest = False
    max_coefficients = MAX_TERMS + 1  # The extra coefficient is the intercept.
    tolerance = 1e-13
    convergence_advice = "A larger l2 should help."
    summary_heading = "coefficients"

    def __init__(self, options: LinearOptions) -> None:
        self.is_penalized = options.is_penalized
        self.l1 = options.l1
        if not self.is_penalized:
            self.critical_z = -NormalDist().inv_cdf((1 - options.confidence) / 2)

    def compute_p_values(self, templates: TemplateContext) -> Query | None:
        templates.warn("warn_adjusted_coefficients")
        if self.is_penalized:
            return None
        tests = templates.render_query("list_wald_tests", d2=_NORMAL_DEGREES_OF_FREEDOM)
        return distributions.compute_f_tail(templates.plan, tests, "label_id, term_id")


class HingeObjective(Objective):
    loss = "hinge"
    is_one_vs_rest = True
    max_coefficients = 3000
    tolerance = 1e-10
    convergence_advice = "A smaller c should help."
    summary_heading = "weights"

    def fit_score_scale(
        self, templates: TemplateContext, scores: Query, max_sharpness: float
    ) -> str:
        table = templates.materialize(
            "sharpness", "fit_score_scale", training_scores=scores, max_sharpness=max_sharpness
        )
        return f"(SELECT sharpness FROM {table})"
