"""Benchmark tables of baskets and of users' ratings. The column `y` lists the held-out items."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.inputs import Tables, read_public_data, sample_zipf, to_arrow


def load_groceries(random):
    sales = read_public_data("groceries.csv").set_axis(["basket", "item"], axis=1)
    return _split_baskets("Groceries", sales, sales.basket.max() * 3 // 4, random)


def generate_short_baskets(random, row_count, test_count):
    """Generate baskets of about 9 items each, from 5,000 distinct items."""
    return _generate_baskets(
        random, row_count, test_count, 5_000, 25, lambda size: 1 + random.poisson(4, size)
    )


def generate_long_baskets(random, row_count, test_count):
    """Generate baskets of about 40 items each, from 1,500 distinct items."""
    return _generate_baskets(
        random, row_count, test_count, 1_500, 60, lambda size: random.integers(25, 48, size)
    )


def generate_skewed_baskets(random, row_count, test_count):
    """Generate baskets from 50,000 distinct items, with heavy-tailed frequencies and sizes."""

    def sample_lengths(size):
        return np.minimum(1 + 5 * random.pareto(2, size), 400).astype(int)

    return _generate_baskets(random, row_count, test_count, 50_000, 1, sample_lengths)


def _generate_baskets(random, row_count, test_count, item_count, flatness, sample_lengths):
    """Generate baskets of Zipf-distributed items, plus 70% of the items of one of 400 bundles."""
    bundles, size = sample_zipf(random, item_count, (400, 6), 10 * flatness), row_count + test_count
    independent_draws = np.arange(size).repeat(sample_lengths(size))
    bundled = bundles[sample_zipf(random, len(bundles), size, 8)]
    is_included = random.random(bundled.shape) < 0.7
    basket = np.concatenate([independent_draws, np.nonzero(is_included)[0]])
    item = np.concatenate(
        [sample_zipf(random, item_count, len(independent_draws), flatness), bundled[is_included]]
    )
    basket, item = _deduplicate_pairs(basket, item, item_count)
    sales = pd.DataFrame({"basket": basket, "item": 100_000 + item})
    return _split_baskets(
        f"{row_count:,} baskets of {len(sales) / size:.0f}", sales, row_count, random
    )


def _deduplicate_pairs(owner_ids, items, item_count):
    pairs = np.sort(owner_ids * item_count + items)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], item_count)


def _split_baskets(title, sales, first_test_basket, random):
    """Split the baskets, and hold out one item from each test basket with at least two items."""
    test_sales = sales[sales.basket >= first_test_basket].sample(frac=1, random_state=random)
    test_sales = test_sales[test_sales.basket.duplicated(keep=False)].astype({"item": str})
    is_input = test_sales.basket.duplicated()
    test = {
        "items": _collect_item_lists(test_sales[is_input], "basket"),
        "y": _collect_item_lists(test_sales[~is_input], "basket"),
    }
    return Tables(title, to_arrow(sales[sales.basket < first_test_basket]), pa.table(test))


def _collect_item_lists(frame, owner):
    """Return a list of items for each value of the column `owner`, ordered by that column."""
    frame = frame.sort_values(owner, kind="stable")
    offsets = np.append(np.flatnonzero(~frame[owner].duplicated()), len(frame)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(frame.item.tolist()))


def load_movielens(random):
    ratings = read_public_data("movielens/ratings.csv.gz").iloc[:, :3]
    return _split_ratings(
        "MovieLens", ratings.set_axis(["person", "item", "rating"], axis=1), random
    )


def generate_ratings(random, row_count, test_count, is_skewed=False):
    """Generate users who rate about 16 of 8,000 items, mostly from one of 40 genres."""
    counts = (
        2 + 9 * random.pareto(1.6, row_count) if is_skewed else 4 + random.poisson(14, row_count)
    )
    person = np.arange(row_count).repeat(np.minimum(counts, 3_000).astype(int))
    is_preferred = random.random(len(person)) < 0.65
    genre = np.where(
        is_preferred, person % 40, sample_zipf(random, 40, len(person), 1 if is_skewed else 40)
    )
    item = genre + 40 * sample_zipf(random, 200, len(person), 1 if is_skewed else 12)
    person, item = _deduplicate_pairs(person, item, 8_000)
    rating = random.integers(1, 5, len(item)) + (item % 40 == person % 40)
    ratings = pd.DataFrame({"person": person, "item": item, "rating": rating})
    return _split_ratings(f"{row_count:,} users", ratings, random, test_count)


def _split_ratings(title, ratings, random, max_test_users=None):
    """Hold out a random 20% of the ratings as the test set."""
    is_held_out = random.random(len(ratings)) < 0.2
    train, held_out = ratings[~is_held_out], ratings[is_held_out]
    held_out = held_out[held_out.person.isin(train.person)]
    test = pa.table(
        {"person": np.unique(held_out.person), "y": _collect_item_lists(held_out, "person")}
    )
    return Tables(title, to_arrow(train), test.slice(0, max_test_users))
