"""The plan steps that compute term counts from labeled texts. The SQL is in sql/common/text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlml.data.sources import Source
from sqlml.plans.plan import Plan, Query, TrainingPlan, select_version_rows
from sqlml.preprocessing.text.options import TextOptions


@dataclass(frozen=True)
class Lexicon:
    """The relations that map a word to its stem: `words` directly, and `roots` as a fallback."""

    words: str
    roots: str | None = None


@dataclass(frozen=True)
class TextSteps:
    plan: Plan
    options: TextOptions
    is_distinct: bool = False  # Whether a term is counted at most once in each text.

    def select_examples(
        self, source: Source, columns: Sequence[str], target: str, key: str | None
    ) -> Query:
        return self.render_query(
            "select_examples",
            source=source.relation,
            columns=source.resolve_column_names(columns),
            target=source.get_column(target),
            key=key,
        )

    def count_words(self, documents: Query | str, labels: str, prefix: str = "") -> str:
        """Return a table of (word, label_id, occurrences) for `documents` (text, label_id)."""
        counts = self.render_query("count_words", documents=documents, labels=labels)
        return self.plan.materialize(f"{prefix}word_counts", counts)

    def learn_lexicon(self, word_counts: str, run: str, base_version_id: str | None) -> str:
        """Return a table of the stemmed words, including those of any base version."""
        listed = self.render_query(
            "list_words", word_counts=word_counts, run=run, base_version_id=base_version_id
        )
        words, stems = self.plan.materialize("words", listed), None
        if self.options.stems:
            unstemmed = self.render_query("select_unstemmed_words", words=words)
            stems = self.plan.stem_words("stems", unstemmed, self.options.language)
        lexicon = self.render_query("build_lexicon", words=words, stems=stems)
        return self.plan.materialize("lexicon", lexicon)

    def render_term_ctes(
        self,
        documents: str,
        columns: Sequence[str],
        lexicon: Lexicon,
        keep: tuple[str, ...] = ("row_id",),
        single: bool = False,
    ) -> str:
        """Return a list of CTEs whose last is `terms`. Set `single` if `documents` has one row."""
        return self.render_query(
            "render_term_ctes",
            documents=documents,
            columns=columns,
            lexicon=lexicon.words,
            roots=lexicon.roots,
            keep=keep,
            is_single_text=single,
            is_distinct=self.is_distinct,
        ).sql

    def count_terms(
        self, documents: Query | str, word_counts: str, lexicon: str, prefix: str = ""
    ) -> Query:
        """Return (term_id, label_id, occurrences) for `documents`, given their `word_counts`."""
        if self.options.ngrams == 1 and not self.is_distinct:
            return self.render_query("count_stems", word_counts=word_counts, lexicon=lexicon)
        numbered = self.render_query("number_documents", documents=documents)
        table = self.plan.materialize(f"{prefix}documents", numbered)
        ctes = self.render_term_ctes(table, ["text"], Lexicon(lexicon), ("row_id", "label_id"))
        return self.render_query("count_terms", term_ctes=ctes)

    def subtract_words(self, lexicon: str, excluded_word_counts: str) -> Lexicon:
        """Return `lexicon` minus `excluded_word_counts`, without the words that no longer occur."""
        remaining = self.render_query(
            "subtract_words", lexicon=lexicon, excluded_word_counts=excluded_word_counts
        )
        words = self.plan.materialize("remaining_lexicon", remaining)
        if not self.options.stems:
            return Lexicon(words)
        return Lexicon(words, self.plan.materialize("remaining_roots", self._select_roots(words)))

    def attach_term_words(self, terms: Query, lexicon: str) -> Query:
        """Return `terms` with the columns `stem` and `word`, the stem's most frequent form."""
        words = self.render_query("select_most_frequent_words", lexicon=lexicon, key="stem_id")
        return self.render_query("attach_term_words", terms=terms, stem_words=words)

    def unpack_weights(self, term_weights: Query | str, labels: Query | str, kept: str) -> Query:
        """Return the select list `kept`, and the array `weights` as weight_1, weight_2, ..."""
        return self.render_query(
            "unpack_weights", term_weights=term_weights, labels=labels, kept=kept
        )

    def store_lexicon(self, plan: TrainingPlan, lexicon: str) -> None:
        plan.store("_lexicon", lexicon, columns="word, stem, stem_id, occurrences", key="word")
        if self.options.stems:
            plan.store("_roots", self._select_roots(lexicon), columns="root, stem_id", key="root")

    def select_stored_lexicon(self, version_id: str) -> Lexicon:
        roots = select_version_rows("_roots", version_id) if self.options.stems else None
        return Lexicon(select_version_rows("_lexicon", version_id), roots)

    def read_texts(self, source: Source, columns: Sequence[str]) -> str:
        """Concatenate the text `columns` of `source`, and return a table of (row_id, text)."""
        names = source.resolve_column_names(columns)
        texts = self.render_query("read_texts", source=source.relation, columns=names)
        return self.plan.materialize("texts", texts)

    def select_word_drift(self, documents: str, feature: str, version_id: str) -> Query:
        """Return the rows of `Task.plan_drift` for the column `text` of `documents`."""
        lexicon = self.select_stored_lexicon(version_id)
        counted = self.render_query("count_source_words", documents=documents)
        words = self.plan.materialize("source_words", counted)
        unigrams = TextSteps(self.plan, replace(self.options, ngrams=1))
        ctes = unigrams.render_term_ctes(words, ["row_id"], lexicon, keep=("row_id", "seen"))
        return self.render_query(
            "select_word_drift", term_ctes=ctes, lexicon=lexicon.words, feature=feature
        )

    def render_query(self, statement: str, /, **arguments: object) -> Query:
        path = f"common/text/{statement}"
        return self.plan.render_query(path, {"options": self.options}, **arguments)

    def _select_roots(self, lexicon: str) -> Query:
        return self.render_query("select_most_frequent_words", lexicon=lexicon, key="root")
