"""Spark queries that generate synthetic tables. The seed changes the rows, not the distribution."""

from random import Random

FEATURES = [f"x{number}" for number in range(10)]
CLUSTER_COUNT = 8

_FILE_COUNT = 8
_VOCABULARY_SIZE = 50_000
_SYLLABLES = "".join(consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in "aeiou")


def render_texts(row_count, seed):
    """Generate texts of 40 words, with capitals and punctuation, and 20 labels.

    50,000 words follow Zipf's law, and one word in seven depends on the text's label.
    """
    rank = f"""
        int(pow({_VOCABULARY_SIZE}, {_render_uniform(seed, "id, word_index")}))
        + if({_render_uniform(seed, "id, -word_index")} < 1 / 7, 100 + 37 * y, 0)"""
    word = f"""concat(
        {_render_syllable("rank")},
        if(rank < 80, '', {_render_syllable("rank DIV 80")}),
        if(rank < 6400, '', {_render_syllable("rank DIV 6400")}),
        substr('ktmp', 1 + rank % 4, 1))"""
    token = """concat(
        if(word_index IN (0, 15, 28), initcap(word), word),
        CASE WHEN word_index = 7 THEN ',' WHEN word_index IN (14, 27, 39) THEN '.' ELSE '' END)"""
    words = f"transform(transform(sequence(1, 40), word_index -> {rank}), rank -> {word})"
    return f"""
        SELECT array_join(transform({words}, (word, word_index) -> {token}), ' ') AS body, y
        FROM (SELECT id, int(20 * {_render_uniform(seed, "id")}) AS y
            FROM {_render_range(row_count)})"""


def render_regression(row_count, seed):
    """Generate a target that is linear in ten features, with Gaussian noise."""
    target = f"10 + {_render_linear_term()} + {_render_normal(seed, 'y')}"
    return f"SELECT *, {target} AS y FROM {_render_normal_features(row_count, seed)}"


def render_classification(row_count, seed):
    """Generate binary labels whose log odds are linear in ten features."""
    return _render_labeled_rows(_render_linear_term(), row_count, seed)


def render_nonlinear_classification(row_count, seed):
    """Generate binary labels whose log odds also have nonlinear terms and an interaction."""
    return _render_labeled_rows(
        f"{_render_linear_term()} + x0 * x1 + 2 * sin(2 * x2) - x3 * x3 + 1", row_count, seed
    )


def render_clusters(row_count, seed):
    """Generate CLUSTER_COUNT overlapping Gaussian clusters."""
    parameter_random = Random(0)
    centers = (
        ", ".join(f"{parameter_random.uniform(-3, 3)}D" for _ in range(CLUSTER_COUNT))
        for _ in FEATURES
    )
    columns = (
        f"array({center})[int(id % {CLUSTER_COUNT})] + {_render_normal(seed, name)} AS {name}"
        for name, center in zip(FEATURES, centers, strict=True)
    )
    return f"SELECT {', '.join(columns)} FROM {_render_range(row_count)}"


def render_baskets(row_count, seed):
    """Generate baskets of six Zipf draws from 2,000 items, plus a subset of a four-item bundle."""
    independent_items = (
        f"transform(sequence(1, 6), n -> int(pow(2000, {_render_uniform(seed, 'id, n')})))"
    )
    first = f"2000 + 4 * int(50 * {_render_uniform(seed, 'id')})"
    bundle = f"filter(sequence({first}, {first} + 3), n -> {_render_uniform(seed, 'id, n')} < 0.8)"
    return f"""
        SELECT transform(array_union({independent_items}, {bundle}), n -> 'item ' || n) AS items
        FROM {_render_range(row_count)}"""


def _render_labeled_rows(log_odds, row_count, seed):
    is_positive = f"rand({100 * seed}) < 1 / (1 + exp(-({log_odds})))"
    return f"SELECT *, int({is_positive}) AS y FROM {_render_normal_features(row_count, seed)}"


def _render_linear_term():
    parameter_random = Random(0)
    return " + ".join(f"{parameter_random.gauss(0, 0.5)}D * {name}" for name in FEATURES)


def _render_normal_features(row_count, seed):
    columns = ", ".join(f"{_render_normal(seed, name)} AS {name}" for name in FEATURES)
    return f"(SELECT {columns} FROM {_render_range(row_count)})"


def _render_normal(seed, name):
    # Spark adds the partition index to a seed, so consecutive seeds would repeat values.
    return f"randn({Random(f'{seed} {name}').getrandbits(60)})"


def _render_uniform(seed, keys):
    return f"(pmod(xxhash64({seed}, {keys}), 1000000007) / 1000000007)"


def _render_syllable(number):
    return f"substr('{_SYLLABLES}', 1 + 2 * int(({number}) % 80), 2)"


def _render_range(row_count):
    return f"range(0, {row_count}, 1, {_FILE_COUNT})"
