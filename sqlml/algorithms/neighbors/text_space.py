"""Encodes texts as TF-IDF vectors in an inverted index. See sql/neighbors/text.sql."""

from collections.abc import Sequence

from sqlml.algorithms.neighbors.space import VectorSpace
from sqlml.core.columns import Column
from sqlml.data.sources import Source
from sqlml.plans.plan import Query, TrainingPlan
from sqlml.plans.template_context import TemplateContext
from sqlml.preprocessing.text.steps import Lexicon, TextSteps


class TextSpace(VectorSpace):
    kind = "text"

    @property
    def _text(self) -> TextSteps:
        return TextSteps(self._context.plan, self.options)

    def fit(self, plan: TrainingPlan, rows: str, row_counts: str) -> str:
        text = self._text
        lexicon = text.learn_lexicon(self._count_words(rows, ""), plan.run, None)
        terms = text.render_term_ctes(_select_documents(rows), ["text"], Lexicon(lexicon))
        counts = plan.render_query("common/text/count_document_terms", terms=terms)
        self.sql = sql = self.sql.derive_context(lexicon=lexicon)
        sql.materialize("counts", counts)
        postings = self._build_postings(sql, rows, excludes_holdout=False)
        plan.check(text.render_query("check_vocabulary", counts=sql["vocabulary"]))
        text.store_lexicon(plan, lexicon)
        words = text.attach_term_words(Query(f"SELECT * FROM {sql['vocabulary']}"), lexicon)
        columns = "term_id, stem, word, texts, idf"
        plan.store("_point_vocabulary", words, columns=columns, key="term_id")
        plan.store("_point_terms", postings, key="term_id, point_id")
        return rows

    def add_fingerprints(self, rows: str) -> Query:
        return self.sql.render_query("fingerprint_texts", rows=rows)

    def search_holdout(self, training_rows: Query, holdout_rows: str, measured_rows: str) -> Query:
        sql = self.sql.derive_context("train_")
        sql.materialize("postings", self._build_postings(sql, training_rows, excludes_holdout=True))
        sql.plan.create_index(sql["postings"], ["term_id"])
        holdout_words = self._count_words(holdout_rows, "holdout_")
        lexicon = self._text.subtract_words(sql["lexicon"], holdout_words)
        terms = self._text.render_term_ctes(measured_rows, ["text"], lexicon)
        sql.materialize("queries", "encode_texts", term_ctes=terms)
        return sql.render_query("search_postings")

    def search_rows(self, rows: str, inputs: Sequence[Column] | None) -> Query:
        columns = [column.name for column in inputs or ()]
        vectors = self._encode_texts(rows, columns or [each.column for each in self.steps.features])
        self.sql.materialize("queries", vectors)
        return self.sql.render_query("search_postings")

    def search_input_row(self) -> Query:
        columns = [column.name for column in self._context.signature.inputs]
        vector = self._encode_texts("_sqlml_inputs", columns, is_single_row=True)
        return self.sql.render_query("search_postings", queries=vector)

    def search_similar_points(self, point: Query) -> Query:
        vector = self.sql.render_query("select_stored_vector", point=point)
        return self.sql.render_query("search_postings", queries=vector, excludes_self=True)

    def select_drift(self, source: Source) -> Query:
        columns = self.options.text
        texts = self._text.read_texts(source, columns)
        return self._text.select_word_drift(texts, ", ".join(columns), self._context.version_id)

    def _encode_texts(self, rows: str, columns: list[str], is_single_row: bool = False) -> Query:
        lexicon = self._text.select_stored_lexicon(self._context.version_id)
        terms = self._text.render_term_ctes(rows, columns, lexicon, single=is_single_row)
        return self.sql.render_query("encode_texts", term_ctes=terms)

    def _count_words(self, rows: str, prefix: str) -> str:
        size = f"(SELECT count(*) AS row_count FROM {rows}) AS size"
        return self._text.count_words(_select_documents(rows), size, prefix)

    def _build_postings(
        self, sql: TemplateContext, rows: Query | str, excludes_holdout: bool
    ) -> Query:
        """Create the table `vocabulary` of `rows`, and return their inverted index."""
        tf_idf = TemplateContext(
            sql.plan,
            "common/text",
            counts=sql["counts"],
            examples=sql.materialize("examples", "list_documents", rows=rows),
            excludes_holdout=excludes_holdout,
            min_count=self.options.min_count,
        )
        vocabulary = sql.materialize("vocabulary", tf_idf.render_query("select_vocabulary"))
        entries = tf_idf.render_query("compute_tf_idf_entries", vocabulary=vocabulary)
        return sql.render_query("build_postings", entries=entries)


def _select_documents(rows: Query | str) -> str:
    """Return `rows` with the columns that `TextSteps` reads, and a constant `label_id` of 0."""
    return f"(SELECT point_id AS row_id, 0 AS label_id, text FROM {rows} AS all_rows)"
