"""Stems distinct words in Python, for the engines without a built-in stemmer."""

from collections.abc import Iterator, Sequence


def stem_words(words: Sequence[str], language: str) -> Iterator[tuple[str, str]]:
    """Return a (word, stem) pair for each of `words` that differs from its stem."""
    import snowballstemmer

    stems = snowballstemmer.stemmer(language).stemWords(words)
    return ((word, stem) for word, stem in zip(words, stems, strict=True) if stem != word)
