"""The naive Bayes estimator, which sums the scores of a row's words and of its features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sqlml.algorithms.naive_bayes.columns import ColumnSteps, ColumnWeights, select_stored_weights
from sqlml.algorithms.naive_bayes.folds import fit_out_of_fold_calibration
from sqlml.algorithms.naive_bayes.options import NaiveBayesOptions
from sqlml.algorithms.naive_bayes.words import WordSteps, WordWeights
from sqlml.algorithms.supervised.estimator import SupervisedEstimator, score_by_expressions
from sqlml.algorithms.supervised.labeled_set import LabeledSet
from sqlml.core.columns import Column
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.tabular.encoder import TabularEncoder


class NaiveBayesEstimator(SupervisedEstimator[LabeledSet]):
    """`encoder` encodes the features, and is None for a model with only text."""

    is_incremental = True

    def __init__(self, options: NaiveBayesOptions, encoder: TabularEncoder | None) -> None:
        self._options = options
        self._encoder = encoder
        self.is_inline = not options.text
        self.has_only_text = encoder is None
        if options.text:
            self.detail_columns = (Column("known_words", "INTEGER"),)
            # Two variants need no length normalization: a bernoulli score sums over the whole
            # vocabulary, and a word-sum score is already a mean.
            if options.variant not in ("bernoulli", "word-sum"):
                self.evidence_count = f"known_words + {len(options.features)}"
        # The names of the text columns in the training examples.
        self._text_columns = (
            [f"x_{n}" for n, _ in enumerate(options.text, 1)] if encoder else ["text"]
        )

    def fit(self, context: TrainingContext, data: LabeledSet) -> None:
        plan, options = context.plan, self._options
        words, columns = WordSteps(context, options), self._create_column_steps(context)
        word_counts = column_counts = None
        rows = data.select_new_rows()
        if options.features:
            column_counts = columns.compute_statistics(plan, rows, data.labels)
        if options.text:
            word_counts = words.count_terms(plan, self._select_documents(plan, rows), data.labels)

        def score_out_of_sample(excluded: str, labels: str, rows: str) -> Query:
            word_weights = column_weights = None
            if word_counts:
                documents = self._select_documents(plan, excluded)
                word_weights = words.fit_remaining_rows(word_counts, documents, labels)
            if column_counts:
                column_weights = columns.fit_remaining_rows(
                    column_counts, data.select_rows(), excluded, labels
                )
            return self._score_rows_with_weights(context, rows, None, word_weights, column_weights)

        if data.split:
            fit_out_of_fold_calibration(
                plan, data, self._list_example_inputs(context), score_out_of_sample
            )
            holdout = data.split_holdout()
            assert holdout.labels
            scores = score_out_of_sample(holdout.rows, holdout.labels, holdout.rows)
            data.store_metrics(holdout, scores, is_temperature_stored=True)
        if word_counts:
            words.store_model(plan, word_counts, data.labels)
        if column_counts:
            columns.store_model(plan, column_counts, data.labels)

    def render_full_training_reason(self, context: ModelContext) -> str:
        if self.has_only_text:
            return "NULL"
        terms, clip = context.select_stored("_terms"), self._options.clip
        return str(
            context.plan.render_query(
                "naive_bayes/find_full_training_reason", terms=terms, clip=clip
            )
        )

    def select_score_expressions(
        self, context: ModelContext, inputs: Sequence[Column] | None
    ) -> Query:
        return self._select_column_scores(context, select_stored_weights(context), inputs)

    def score_rows(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        options = self._options
        words = WordSteps(context, options)
        word_weights = words.select_stored_weights(is_batch=True) if options.text else None
        column_weights = select_stored_weights(context) if options.features else None
        return self._score_rows_with_weights(context, rows, inputs, word_weights, column_weights)

    def score_single_row(self, context: ModelContext) -> Query:
        templates = self._create_row_templates(context)
        if self.has_only_text:
            return templates.render_query("score_text")
        text_scores = self._options.text and templates.render_query("score_text")
        return templates.render_query("score_features", text_scores=text_scores)

    def explain_single_row(self, context: ModelContext, scores: Query) -> Query:
        statement = "explain_text" if self.has_only_text else "explain_features"
        return self._create_row_templates(context).render_query(statement, scores=scores)

    def select_parameters(self, context: ModelContext) -> Query:
        names = ("labels", "lexicon", "terms", "likelihoods")
        tables = {name: context.select_stored(f"_{name}") for name in names}
        return context.plan.render_query("naive_bayes/select_parameters", **tables)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        statements = {"labels": "select_indicative_words"} if self._options.text else {}
        if self._options.features:
            statements["levels" if statements else "labels"] = "select_indicative_levels"
            statements["numbers"] = "select_numeric_distributions"
        templates = TemplateContext(plan, "naive_bayes", model=model, version=version)
        return {heading: templates.render_query(name) for heading, name in statements.items()}

    def _score_rows_with_weights(
        self,
        context: ModelContext,
        rows: str,
        inputs: Sequence[Column] | None,
        word_weights: WordWeights | None,
        column_weights: ColumnWeights | None,
    ) -> Query:
        scores = None
        if column_weights:
            expressions = self._select_column_scores(context, column_weights, inputs)
            scores = score_by_expressions(context, rows, expressions)
        if word_weights:
            text_count = len(self._options.text)
            texts = (
                [column.name for column in inputs[:text_count]] if inputs else self._text_columns
            )
            scores = WordSteps(context, self._options).score_rows(rows, texts, word_weights, scores)
        assert scores is not None
        return scores

    def _select_column_scores(
        self, context: ModelContext, weights: ColumnWeights, inputs: Sequence[Column] | None
    ) -> Query:
        assert self._encoder
        feature_inputs = self._encoder.map_features_to_inputs(context, inputs)
        return self._create_column_steps(context).select_score_expressions(weights, feature_inputs)

    def _create_row_templates(self, context: ModelContext) -> TemplateContext:
        """Return a template context with the relations that score and explain a single row."""
        options = self._options
        text_relations = WordSteps(context, options).select_text_relations() if options.text else {}
        return TemplateContext(
            context.plan,
            "naive_bayes",
            variant=options.variant,
            text_columns=options.text,
            labels=context.select_stored("_labels"),
            evidence=options.features
            and self._create_column_steps(context).select_feature_evidence(),
            **text_relations,
        )

    def _list_example_inputs(self, context: ModelContext) -> list[str]:
        if not self._encoder:
            return self._text_columns
        return [feature.column for feature in self._encoder.list_features(context.signature)]

    def _select_documents(self, plan: Plan, rows: Query | str) -> Query | str:
        if self.has_only_text:
            return rows
        return plan.render_query(
            "naive_bayes/concat_documents", rows=rows, text_columns=self._text_columns
        )

    def _create_column_steps(self, context: ModelContext) -> ColumnSteps:
        inputs = self._encoder.list_features(context.signature) if self._encoder else []
        return ColumnSteps(context, self._options, inputs[len(self._options.text) :])
