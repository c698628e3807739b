"""The steps of naive Bayes on text. The SQL is in train_text.sql and predict_text.sql."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sqlml.algorithms.naive_bayes.options import NaiveBayesOptions
from sqlml.plans.context import ModelContext
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.text.steps import Lexicon, TextSteps


@dataclass(frozen=True)
class WordCounts:
    lexicon: str
    terms: str


@dataclass(frozen=True)
class WordWeights:
    """The lexicon and the weight relations from which a text is scored."""

    lexicon: Lexicon
    labels: str
    label_weights: Query | str
    term_weights: Query
    prefix: str = ""  # The name prefix of the scratch table that `score_rows` creates.


class WordSteps:
    def __init__(self, context: ModelContext, options: NaiveBayesOptions) -> None:
        self._context = context
        self._text_count = len(options.text)
        is_distinct = options.variant in ("bernoulli", "word-sum")
        self._text = TextSteps(context.plan, options, is_distinct)
        self._templates = TemplateContext(
            context.plan,
            "naive_bayes",
            variant=options.variant,
            alpha=options.alpha,
            min_count=options.min_count,
            version_id=context.version_id,
        )

    def count_terms(self, plan: TrainingPlan, documents: Query | str, labels: str) -> WordCounts:
        """Count the terms of `documents` by label, plus those of any base version of `plan`."""
        text, base_version_id = self._text, plan.update.base_version_id if plan.update else None
        word_counts = text.count_words(documents, labels)
        lexicon = text.learn_lexicon(word_counts, plan.run, base_version_id)
        counts = text.count_terms(documents, word_counts, lexicon)
        if base_version_id:
            counts = text.render_query(
                "add_stored_counts",
                counts=counts,
                labels=labels,
                lexicon=lexicon,
                base_version_id=base_version_id,
            )
        table = plan.materialize("term_counts", counts)
        plan.check(text.render_query("check_vocabulary", counts=table, count_column="occurrences"))
        return WordCounts(lexicon, table)

    def fit_remaining_rows(
        self, counts: WordCounts, excluded: Query | str, labels: str
    ) -> WordWeights:
        """Return the weights fitted to `counts` minus those of the documents `excluded`."""
        text, prefix = self._text, "remaining_"
        words = text.count_words(excluded, labels, "excluded_")
        terms = text.count_terms(excluded, words, counts.lexicon, "excluded_")
        remaining = text.render_query("subtract_counts", counts=counts.terms, excluded_counts=terms)
        templates = self._templates.derive_context(prefix, labels=labels)
        templates.materialize("counts", remaining)
        return WordWeights(
            text.subtract_words(counts.lexicon, words),
            labels,
            templates.materialize("label_weights", "compute_label_weights"),
            templates.render_query("compute_term_weights"),
            prefix,
        )

    def store_model(self, plan: TrainingPlan, counts: WordCounts, labels: str) -> None:
        templates = self._templates.derive_context(labels=labels, counts=counts.terms)
        self._text.store_lexicon(plan, counts.lexicon)
        by_label = templates.materialize("label_weights", "compute_label_weights")
        plan.store("_label_weights", by_label, columns="label_id, smoothing, denominator, bias")
        plan.store("_default_weights", templates.render_query("pack_default_weights"))
        weights = templates.render_query("compute_term_weights")
        terms = self._text.attach_term_words(weights, counts.lexicon)
        statistics = templates.render_query("select_term_statistics", terms=terms)
        plan.store("_term_statistics", statistics, key="term_id")

    def select_stored_weights(self, is_batch: bool) -> WordWeights:
        return WordWeights(
            self._text.select_stored_lexicon(self._context.version_id),
            self._context.select_stored("_labels"),
            self._templates.render_query("select_label_weights", is_batch=is_batch),
            self._templates.render_query("select_term_weights", is_batch=is_batch),
        )

    def score_rows(
        self, rows: str, columns: Sequence[str], weights: WordWeights, feature_scores: Query | None
    ) -> Query:
        """Return (row_id, score_1, score_2, ...), including any `feature_scores`."""
        templates = self._templates.derive_context(weights.prefix, **vars(weights))
        templates.materialize("weight_columns", "unpack_term_weights")
        term_ctes = self._text.render_term_ctes(rows, columns, weights.lexicon)
        return templates.render_query(
            "score_texts",
            documents=feature_scores or rows,
            weight_sums=templates.render_query("sum_term_weights", term_ctes=term_ctes),
            has_feature_scores=bool(feature_scores),
        )

    def select_text_relations(self) -> dict[str, Query | str]:
        """Return the relations `label_weights` and `known_terms` for a table function's text."""
        weights, inputs = self.select_stored_weights(is_batch=False), self._context.signature.inputs
        columns = [column.name for column in inputs[: self._text_count]]
        ctes = self._text.render_term_ctes("_sqlml_inputs", columns, weights.lexicon, single=True)
        known_terms = self._templates.render_query(
            "select_known_terms", term_ctes=ctes, term_weights=weights.term_weights
        )
        return {"label_weights": weights.label_weights, "known_terms": known_terms}
