"""Linear classifiers on the TF-IDF of text, fitted by conjugate gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlml.algorithms.linear_classifier.base import LinearEstimator
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.text.steps import Lexicon, TextSteps

_MAX_LABELS = 300  # The solver has three columns for each label, and a PostgreSQL row holds 8 kB.
# Iterations are limited because each holds about 40 PostgreSQL locks until training ends.
_MAX_ITERATIONS = 50
_MAX_HOLDOUT_ITERATIONS = 25
# _MAX_SHARPNESS caps the log-odds scale factor, because SVM margins are wider on training data.
_MAX_SHARPNESS = 5


@dataclass(frozen=True)
class _TextModel:
    """The lexicon, term weights and biases with which a text classifier scores a document."""

    lexicon: Lexicon
    term_weights: Query | str
    biases: Query | str


class TextLinearEstimator(LinearEstimator):
    has_only_text = True
    detail_columns = (Column("known_words", "INTEGER"),)

    def fit(self, context: TrainingContext, data: LabeledSet) -> None:
        plan, text = context.plan, TextSteps(context.plan, self._options)
        templates = self._create_templates(plan, labels=data.labels)
        templates.check("check_label_count", max_labels=_MAX_LABELS)
        templates.materialize("outputs", "select_outputs", scores_every_label=True)
        holdout = data.split_holdout() if data.split else None
        documents = templates.materialize(
            "documents",
            "number_documents",
            rows=data.select_rows(),
            holdout_rows=holdout and holdout.rows,
        )
        lexicon = text.learn_lexicon(text.count_words(documents, data.labels), plan.run, None)
        templates.materialize("counts", _count_terms(text, documents, ["text"], Lexicon(lexicon)))

        final = templates.derive_context(excludes_holdout=False)
        entries = self._vectorize_documents(final, data.labels, excludes_holdout=False)
        plan.check(text.render_query("check_vocabulary", counts=final["vocabulary"]))
        warm_start = None
        if holdout and holdout.labels:
            split = templates.derive_context("split_", excludes_holdout=True)
            split_entries = self._vectorize_documents(split, holdout.labels, excludes_holdout=True)
            term_weights, biases, _ = self._fit_weights(
                split, split_entries, None, _MAX_HOLDOUT_ITERATIONS
            )
            holdout_words = text.count_words(holdout.rows, holdout.labels, "holdout_")
            split_lexicon = text.subtract_words(lexicon, holdout_words)
            model = _TextModel(split_lexicon, term_weights, split.materialize("biases", biases))
            data.store_metrics(holdout, self._score_documents(plan, holdout.rows, ["text"], model))
            warm_start = split["fitted"]

        term_weights, biases, sharpness = self._fit_weights(
            final, entries, warm_start, _MAX_ITERATIONS
        )
        text.store_lexicon(plan, lexicon)
        rows = text.attach_term_words(term_weights, lexicon)
        columns = "term_id, stem, word, texts, idf, weights"
        plan.store("_text_weights", rows, columns=columns, key="term_id")
        plan.store("_text_biases", biases)
        self._store_fit_summary(plan, final["search"], sharpness)

    def _vectorize_documents(
        self, templates: TemplateContext, labels: str, excludes_holdout: bool
    ) -> Query:
        """Create the tables `classes`, `examples` and `vocabulary`; return the TF-IDF entries."""
        self._materialize_classes(templates, labels)
        tf_idf = TemplateContext(
            templates.plan,
            "common/text",
            counts=templates["counts"],
            examples=templates.materialize("examples", "compute_costs"),
            excludes_holdout=excludes_holdout,
            min_count=self._options.min_count,
        )
        vocabulary = templates.materialize("vocabulary", tf_idf.render_query("select_vocabulary"))
        return tf_idf.render_query("compute_tf_idf_entries", vocabulary=vocabulary)

    def _fit_weights(
        self,
        templates: TemplateContext,
        entries: Query,
        warm_start: str | None,
        max_iterations: int,
    ) -> tuple[Query, Query, str]:
        """Return the term weights, the biases, and the `sharpness` factor that scales both."""
        templates.materialize("entries", entries)
        _minimize_objective(templates, warm_start, max_iterations)
        scores = templates.render_query("select_training_scores")
        sharpness = self._objective.fit_score_scale(templates, scores, _MAX_SHARPNESS)
        packed = templates.render_query("pack_weights", sharpness=sharpness)
        term_weights = templates.render_query("select_term_weights", packed=packed)
        return term_weights, templates.render_query("select_biases", packed=packed), sharpness

    def _score_documents(
        self, plan: Plan, rows: str, columns: Sequence[str], model: _TextModel
    ) -> Query:
        text = TextSteps(plan, self._options)
        templates = self._create_templates(plan, documents=rows, biases=model.biases)
        weight_columns = text.unpack_weights(model.term_weights, model.biases, "term_id, idf")
        templates.materialize("weight_columns", weight_columns)
        counts = _count_terms(text, rows, columns, model.lexicon)
        return templates.render_query("score_documents", counts=counts)

    def score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        columns = [column.name for column in inputs] if inputs else ["text"]
        return self._score_documents(context.plan, rows, columns, self._select_model(context))

    def score_single_row(self, context: ModelContext) -> Query:
        return self._create_document_templates(context).render_query("score_document")

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        templates, labels = (
            self._create_document_templates(context),
            context.select_stored("_labels"),
        )
        return templates.render_query("explain_document", scores=scores, labels=labels)

    def select_parameters(self, context: ModelContext) -> Query:
        templates = self._create_templates(context.plan, version_id=context.version_id)
        return templates.render_query("select_text_parameters")

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        templates = self._create_templates(plan, model=model, version=version)
        return {"labels": templates.render_query("show_top_words")}

    def _create_document_templates(self, context: ModelContext) -> TemplateContext:
        text, model = TextSteps(context.plan, self._options), self._select_model(context)
        columns = [column.name for column in context.signature.inputs]
        templates = self._create_templates(
            context.plan,
            terms=text.render_term_ctes("_sqlml_inputs", columns, model.lexicon, single=True),
            term_weights=model.term_weights,
            biases=model.biases,
        )
        return templates.derive_context(known_terms=templates.render_query("select_known_terms"))

    def _select_model(self, context: ModelContext) -> _TextModel:
        return _TextModel(
            TextSteps(context.plan, self._options).select_stored_lexicon(context.version_id),
            context.select_stored("_text_weights"),
            context.select_stored("_text_biases"),
        )


def _minimize_objective(
    templates: TemplateContext, warm_start: str | None, max_iterations: int
) -> None:
    """Create the table `fitted`, of (term_id, weight_*), by conjugate gradients."""
    templates.materialize("weights", "initialize_weights", warm_start=warm_start)
    templates.materialize("search", "initialize_search")
    scores = templates.materialize("scores", "update_scores", previous_scores=None)
    loop = templates.derive_context(
        "step_", loss_inputs=templates.render_query("evaluate_step"), max_iterations=max_iterations
    )
    with loop.iterate_while("has_unfinished_labels", is_parallel=True):
        loop.materialize("gradients", "compute_gradients", is_large=True)
        loop.recompute("search", "start_line_search")
        loop.recompute("weights", "update_directions", is_large=True)
        loop.recompute("scores", "update_scores", is_large=True, previous_scores=scores)
        with loop.iterate_while("needs_line_search"):
            loop.recompute("search", "refine_step")
    templates.materialize("fitted", "apply_last_step")


def _count_terms(text: TextSteps, rows: str, columns: Sequence[str], lexicon: Lexicon) -> Query:
    terms = text.render_term_ctes(rows, columns, lexicon)
    return text.plan.render_query("common/text/count_document_terms", terms=terms)
