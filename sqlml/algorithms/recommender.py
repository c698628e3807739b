"""Item-based collaborative filtering. The mathematics is in sql/recommender/train.sql."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from sqlml.algorithms.base import Algorithm
from sqlml.algorithms.estimator import Estimator
from sqlml.algorithms.functions import PLACE, Function, TableFunction
from sqlml.algorithms.task import Task
from sqlml.core.columns import DOUBLE, Column
from sqlml.core.errors import Error
from sqlml.core.options import option
from sqlml.core.signature import Signature
from sqlml.data.sources import Source
from sqlml.plans.context import ModelContext, TrainingContext
from sqlml.plans.plan import Plan, Query
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.encoder import Encoder, OptionValues
from sqlml.preprocessing.options import NumberParsingOptions
from sqlml.preprocessing.raw_columns import check_keys, check_numbers, widen_integer

_SQL_DIRECTORY = "recommender"
_METRIC_CUTOFF = 10  # The number of recommendations per user that the metrics evaluate.
_LOOKUP_KEYS = {"items": "item_id", "neighbors": "item_id", "histories": "user_id"}


@dataclass(frozen=True, kw_only=True)
class Recommender(NumberParsingOptions, Algorithm):
    """Suggest items to users, from the items of other users."""

    name: ClassVar[str] = "recommender"
    trains_on_spark: ClassVar[bool] = False

    user: str = option(None, str, "The column of users.", required=True)
    item: str = option(None, str, "The column of items.", required=True)
    rating: str | None = option(
        None, str, "A column of numbers that are higher for items that the user liked more."
    )
    top: int = option(50, int, "The number of items to suggest.", at_least=1, at_most=10_000)
    neighbors: int = option(
        20, int, "The number of similar items to keep for each item.", at_least=1, at_most=1000
    )
    shrinkage: float = option(
        2.0,
        float,
        "A similarity is halved if only this many users had both items.",
        at_least=0,
        at_most=10_000,
    )
    max_items: int = option(
        200,
        int,
        "Similarities come from a sample of about this many of a user's items.",
        at_least=2,
        at_most=5000,
    )
    max_users: int = option(
        1000,
        int,
        "Similarities come from a sample of about this many of an item's users.",
        at_least=10,
    )
    holdout: float = option(
        0.1,
        float,
        "The fraction of rows to evaluate on before training on all.",
        at_least=0,
        below=1,
    )
    normalize_numbers: bool = option(
        True,
        bool,
        "Store floating-point users and items as the same text on every engine.",
        stored_default=False,
    )
    ignore_item_case: bool = option(
        False, bool, "Find similar items in any letter case. It is set for a citext column."
    )

    def build_task(self) -> RecommendationTask:
        return RecommendationTask(self, InteractionEncoder(self), ItemSimilarityEstimator(self))


class InteractionEncoder(Encoder):
    """Reads user-item interactions, each with an optional rating, from the source."""

    def __init__(self, options: Recommender) -> None:
        self._options = options

    @property
    def source_columns(self) -> Sequence[str]:
        options = self._options
        return [options.user, options.item, *([options.rating] if options.rating else [])]

    def bind_source(self, source: Source) -> OptionValues:
        options = self._options
        user, item = source.get_column(options.user), source.get_column(options.item)
        rating = source.get_column(options.rating) if options.rating is not None else None
        names = [column.name for column in (user, item, rating) if column]
        if len(set(names)) < len(names):
            raise Error("The options user, item and rating must name different columns.")
        for column in (user, item):
            if column.is_list:
                raise Error(
                    f'The column "{column.name}" holds lists. A recommender needs a row for each '
                    "user and item: unnest it in a SELECT."
                )
        if rating and not (
            rating.is_number or rating.is_money or rating.is_boolean or rating.type == "TEXT"
        ):
            raise Error(f'The rating "{rating.name}" must be a number, but it is {rating.type}.')
        return {
            "user": user.name,
            "item": item.name,
            "rating": rating.name if rating else None,
            "ignore_item_case": options.ignore_item_case or item.ignores_case,
        }

    def build_arguments(self, source: Source) -> tuple[Column, ...]:
        return (widen_integer(source.get_column(self._options.user)),)

    def create_templates(self, context: ModelContext) -> TemplateContext:
        """Return a context with the inputs that statements need to read users and items."""
        return TemplateContext(
            context.plan,
            _SQL_DIRECTORY,
            user_argument=context.signature.arguments[0],
            item_result=context.signature.prediction,
            normalize_numbers=self._options.normalize_numbers,
        )

    def read_interactions(self, context: ModelContext, source: Source) -> TemplateContext:
        """Return a context with the table `interactions`."""
        templates = self.create_templates(context).derive_context(
            source=source.relation,
            user_column=source.get_column(self._options.user),
            item_column=source.get_column(self._options.item),
            rating_column=self._options.rating and source.get_column(self._options.rating),
        )
        templates.materialize("interactions", "read_interactions")
        return templates

    def read_pairs(self, context: ModelContext, source: Source) -> TemplateContext:
        """Validate the source, and return a context with `items`, `users` and `pairs`."""
        plan, options = context.plan, self._options
        templates = self.read_interactions(context, source)
        templates.check("check_interactions", source_name=source.description)
        if options.rating:
            check_numbers(plan, source, options.rating, options.rejects_invalid_numbers)
        items = templates.materialize("items", "assign_item_ids")
        users = templates.materialize("users", "assign_user_ids")
        templates.materialize("pairs", "compute_pair_weights")
        check_keys(plan, items, "item", options.item)
        check_keys(plan, users, "user_key", options.user)
        return templates


class ItemSimilarityEstimator(Estimator):
    def __init__(self, options: Recommender) -> None:
        self._options = options

    def fit(self, context: TrainingContext, templates: TemplateContext) -> None:
        """Fit and store the model, given the tables `items`, `users` and `pairs` in `templates`."""
        self.find_neighbors(templates)
        templates.materialize("histories", "list_histories")
        templates.warn("warn_no_neighbors")
        for table, key in _LOOKUP_KEYS.items():
            columns = "item_id, item, user_count, mean_rating" if table == "items" else ""
            context.plan.store(f"_recommender_{table}", templates[table], columns=columns, key=key)

    def find_neighbors(self, templates: TemplateContext) -> None:
        """Compute each item's most similar items, as the table `neighbors` in `templates`."""
        plan, options = templates.plan, self._options
        vectors = templates.materialize(
            "vectors",
            "normalize_vectors",
            neighbor_count=options.neighbors,
            max_items=options.max_items,
            max_users=options.max_users,
        )
        plan.create_index(vectors, ["item_id"])
        plan.create_index(templates.materialize("user_vectors", "list_user_vectors"), ["user_id"])
        templates.materialize("similarities", "compute_similarities", shrinkage=options.shrinkage)
        templates.materialize("neighbors", "select_neighbors", neighbor_count=options.neighbors)

    def select_stored_tables(self, context: ModelContext) -> dict[str, str]:
        """Return subqueries for the version's stored `items`, `neighbors` and `histories`."""
        return {table: context.select_stored(f"_recommender_{table}") for table in _LOOKUP_KEYS}

    def suggest_items(self, templates: TemplateContext, top: int) -> Query:
        """Return a query for the `top` highest-scoring items of each user in `requests`."""
        scores = templates.render_query("score_items", top=top)
        return templates.render_query("look_up_item_names", scores=scores)

    def select_parameters(self, context: ModelContext) -> Query:
        tables = self.select_stored_tables(context)
        return context.plan.render_query(f"{_SQL_DIRECTORY}/select_parameters", tables)

    def select_summary(self, plan: Plan, model: str, version: int) -> Mapping[str, Query]:
        templates = TemplateContext(plan, _SQL_DIRECTORY, model=model, version=version)
        return {
            "found": templates.render_query("show_counts"),
            "most_popular": templates.render_query("show_popular_items"),
            "most_similar": templates.render_query("show_similar_items"),
        }


class RecommendationTask(Task):
    """Ranks the items that are not in a user's interaction history."""

    encoder: InteractionEncoder
    estimator: ItemSimilarityEstimator
    batch_columns = ("prediction", "score")
    score_metric = f"ndcg_at_{_METRIC_CUTOFF}"

    def __init__(
        self, options: Recommender, encoder: InteractionEncoder, estimator: ItemSimilarityEstimator
    ) -> None:
        super().__init__(options.name, encoder, estimator)
        self._options = options

    def get_result_type(self, source: Source) -> str:
        return source.get_column(self._options.item).type

    def plan_training(self, context: TrainingContext, source: Source) -> Query:
        templates = self.encoder.read_pairs(context, source)
        if self._options.holdout:
            self._evaluate_holdout(context, templates)
        self.estimator.fit(context, templates)
        return templates.render_query("count_rows")

    def _evaluate_holdout(self, context: TrainingContext, templates: TemplateContext) -> None:
        plan, fraction = context.plan, self._options.holdout
        holdout = templates.materialize("holdout", "select_holdout", holdout_fraction=fraction)
        plan.warn(plan.render_query("common/warn_empty_holdout", holdout=holdout, is_keyed=False))
        templates = templates.derive_context("holdout_")
        with plan.run_if(templates.render_query("has_holdout")):
            templates.materialize("relevant", "select_relevant_holdout")
            templates.materialize("items", "renumber_items")
            templates.materialize("pairs", "remove_holdout")
            self.estimator.find_neighbors(templates)
            evaluated_pairs = templates.render_query("select_evaluated_pairs")
            templates.materialize("histories", "list_histories", pairs=evaluated_pairs)
            for table, key in _LOOKUP_KEYS.items():
                plan.create_index(templates[table], [key])
            plan.store("_measurements", self._compute_metrics(templates, "holdout"))

    def plan_evaluation(self, context: ModelContext, source: Source) -> Query:
        templates = self.encoder.read_interactions(context, source)
        templates = templates.derive_context(**self.estimator.select_stored_tables(context))
        templates.materialize("relevant", "select_relevant_interactions")
        return self._compute_metrics(templates, "source")

    def _compute_metrics(self, templates: TemplateContext, measured_on: str) -> Query:
        """Compute ranking metrics for the model and the popularity baseline on `relevant`."""
        users, key = templates.render_query("select_evaluated_users"), Column("row_id", "TEXT")
        templates.materialize(
            "requests", "look_up_users", rows=users, user_column=key, user_argument=key
        )
        baseline = templates.derive_context(neighbors=None)
        for table, model in {"suggested": templates, "popular": baseline}.items():
            suggestions = self.estimator.suggest_items(model, _METRIC_CUTOFF)
            templates.materialize(table, "list_suggestions", suggestions=suggestions)
        return templates.render_query(
            "compute_metrics", cutoff=_METRIC_CUTOFF, measured_on=measured_on
        )

    def plan_drift(self, context: ModelContext, source: Source) -> Query:
        templates = self.encoder.read_interactions(context, source)
        templates = templates.derive_context(**self.estimator.select_stored_tables(context))
        return templates.render_query("count_drift_bins")

    def plan_prediction(
        self, context: ModelContext, rows: str, inputs: Sequence[Column] | None
    ) -> Query:
        assert inputs is not None
        templates = self.encoder.create_templates(context)
        templates = templates.derive_context(**self.estimator.select_stored_tables(context))
        templates.materialize("requests", "look_up_users", rows=rows, user_column=inputs[0])
        suggestions = self.estimator.suggest_items(templates, top=1)
        return templates.render_query("predict_rows", suggestions=suggestions)

    def declare_functions(self, signature: Signature) -> Sequence[Function]:
        item, score = Column("item", signature.returns), Column("score", DOUBLE)
        similarity = (Column("similarity", DOUBLE), Column("shared_users", "INTEGER"))
        reason = (
            Column("because", item.type),
            Column("contribution", DOUBLE),
            Column("reason", "TEXT"),
        )
        item_argument = widen_integer(Column(self._options.item, item.type))
        rank = TableFunction("rank", (item, score, PLACE))
        similar = TableFunction("similar", (item, *similarity, PLACE), (item_argument,))
        explain = TableFunction(
            "explain", (item, score, *reason, PLACE), returns_training_rows=True
        )
        return (
            Function.predict(rank, signature, "item"),
            Function("rank", rank, (item, score)),
            Function("similar", similar, (item, *similarity)),
            Function("explain", explain, (item, score, *reason)),
        )

    def render_table_function(self, context: ModelContext, function: TableFunction) -> Query:
        templates = self.encoder.create_templates(context)
        templates = templates.derive_context(**self.estimator.select_stored_tables(context))
        column = function.signature(context.signature).inputs[0]
        if function.name == "similar":
            item_column = replace(column, ignores_case=self._options.ignore_item_case)
            return templates.render_query("select_similar_items", item_column=item_column)
        requests = templates.render_query("look_up_users", rows="_sqlml_inputs", user_column=column)
        templates = templates.derive_context(requests=requests)
        suggestions = self.estimator.suggest_items(templates, self._options.top)
        if function.name == "rank":
            return suggestions
        return templates.render_query("explain_suggestions", suggestions=suggestions)
