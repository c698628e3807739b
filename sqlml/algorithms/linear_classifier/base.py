"""The steps that the tabular and text estimators of linear classifiers share."""

from sqlml.algorithms.linear_classifier.objectives import Objective
from sqlml.algorithms.linear_classifier.options import LinearClassifierOptions
from sqlml.algorithms.supervised.estimator import SupervisedEstimator
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.plans.plan import Plan, TrainingPlan
from sqlml.plans.template_context import TemplateContext


class LinearEstimator(SupervisedEstimator[LabeledSet]):
    def __init__(self, options: LinearClassifierOptions, objective: Objective) -> None:
        self._options = options
        self._objective = objective

    def _materialize_classes(self, templates: TemplateContext, labels: str) -> None:
        """Create the table `classes`, which is `labels` with their class weights."""
        templates.materialize("classes", "compute_class_weights", labels=labels)
        if self._options.weights_by_label:
            templates.check("check_class_weights")

    def _store_fit_summary(
        self, plan: TrainingPlan, state: str, sharpness: str, critical_z: float | None = None
    ) -> None:
        templates = self._create_templates(
            plan, state=state, sharpness=sharpness, critical_z=critical_z
        )
        templates.warn("warn_not_converged")
        plan.store("_linear_fits", templates.render_query("summarize_fit"))

    def _create_templates(self, plan: Plan, **inputs: object) -> TemplateContext:
        return TemplateContext(
            plan, "linear_classifier", options=self._options, objective=self._objective, **inputs
        )
