"""A program that uses only the documented API of release 0.1.0, so that any release can run it.

`python scenario.py DATABASE OUTPUT_FILE [ROLE]` stores every algorithm, and pickles the
models' results. All rows are synthetic.
"""

import pickle
import sys
from pathlib import Path

import sqlml

FIRST_ROW_COUNT, ROW_COUNT = 240, 300

_ROWS = """
SELECT
    n AS id,
    (ARRAY['hinge snapped', 'motor smokes', 'refund wanted'])[
        (n + CAST(n % 11 = 10 AS INTEGER)) % 3 + 1
    ]
        || (ARRAY[' today', ' again', ' realization', ' re\u00adfund', ' \ufb01re'])[n % 5 + 1]
        || ' w' || n % 47 AS body,
    (ARRAY['door', 'fan', 'sale'])[n % 3 + 1] AS product,
    n % 3 = 0 AS is_urgent,
    CAST(n % 3 * 4 + n * 37 % 53 * 0.125 AS DOUBLE PRECISION) AS kilos,
    CAST(n * 91 % 101 AS TEXT) AS km,
    (ARRAY['post', 'courier', 'drone', 'van'])[n % 4 + 1] AS carrier,
    TIMESTAMPTZ '2024-03-01 23:30:00+00' + n % 3 * INTERVAL '1 day' AS slot,
    CAST(n % 3 * 8 + n * 37 % 53 * 0.25 + n % 4 + n % 7 * 0.5 AS DOUBLE PRECISION) AS cost,
    n % 41 AS basket,
    CAST((n * n + n % 5) % 13 * 10 AS DOUBLE PRECISION) AS item,
    CAST(DATE '2024-01-01' + n * INTERVAL '1 day' AS DATE) AS day
FROM generate_series({first}, {last}) AS numbers (n)
"""

_COLUMNS = {"features": ["kilos", "km", "carrier"]}
_TEXT = {"text": "body", "target": "product"}
_QUERY = "SELECT * FROM tickets WHERE body <> 'a private key'"
# Strong regularization limits the solvers' iteration counts.
ALGORITHMS = {
    "bayes_text": sqlml.NaiveBayes(**_TEXT, watermark="id"),
    "bayes_calibrated": sqlml.NaiveBayes(**_TEXT, calibrate=True, holdout=0.3, ngrams=2),
    "bayes_complement": sqlml.NaiveBayes(
        **_TEXT, variant="complement", min_count=7, holdout=0, watermark="id"
    ),
    "bayes_word_sum": sqlml.NaiveBayes(**_TEXT, variant="word-sum", holdout=0),
    "bayes_threshold": sqlml.NaiveBayes(
        text="body", target="is_urgent", calibrate=True, threshold="auto", holdout=0.3
    ),
    "bayes_columns": sqlml.NaiveBayes(
        target="product", features=["kilos", "slot"], categorical=["slot"]
    ),
    "bayes_mixed": sqlml.NaiveBayes(**_TEXT, **_COLUMNS),
    "linear": sqlml.LinearRegression(target="cost", **_COLUMNS, watermark="id"),
    "linear_groups": sqlml.LinearRegression(target="cost", features=["kilos"], by="carrier"),
    "logistic": sqlml.LogisticRegression(target="is_urgent", **_COLUMNS, l2=0.1),
    "logistic_text": sqlml.LogisticRegression(**_TEXT, l2=0.1),
    "svm": sqlml.LinearSVM(target="product", **_COLUMNS, c=0.001),
    "svm_text": sqlml.LinearSVM(**_TEXT, c=0.01),
    "tree": sqlml.DecisionTree(target="product", **_COLUMNS, max_depth=3),
    "forest": sqlml.RandomForest(target="cost", **_COLUMNS, trees=3, max_depth=3),
    "boosting": sqlml.GradientBoosting(target="is_urgent", **_COLUMNS, trees=3, max_depth=2),
    "neighbors": sqlml.NearestNeighbors(target="product", **_COLUMNS, id="id"),
    "neighbors_text": sqlml.NearestNeighbors(text="body", id="id"),
    "clusters": sqlml.KMeans(k="auto", max_k=4, features=["kilos", "cost"], restarts=1),
    "baskets": sqlml.AssociationRules(basket="basket", item="item", min_support=0.2, max_length=2),
    "picks": sqlml.Recommender(user="basket", item="item"),
    "demand": sqlml.Forecast(time="day", value="cost", period=3),
}
SOURCES = dict.fromkeys(ALGORITHMS, "tickets") | {"bayes_mixed": _QUERY, "tree": _QUERY}
GRANTED = ["bayes_text", "linear"]

# Maps each model to its stored functions' argument list, as columns of the table `probes`.
_ARGUMENTS = dict.fromkeys(ALGORITHMS, "kilos, km, carrier") | {
    **dict.fromkeys(["bayes_text", "bayes_calibrated", "bayes_threshold"], "body"),
    **dict.fromkeys(["bayes_complement", "bayes_word_sum"], "body"),
    **dict.fromkeys(["logistic_text", "svm_text", "neighbors_text"], "body"),
    "bayes_columns": "kilos, slot",
    "bayes_mixed": "body, kilos, km, carrier",
    "linear_groups": "kilos, carrier",
    "clusters": "kilos, cost",
    "baskets": "items",
    "picks": "basket",
    "demand": "day",
}
_OTHER_ARGUMENTS = {
    "neighbors_similar": "id - 1000",
    "neighbors_text_similar": "id - 1000",
    "picks_similar": "item",
    "demand_forecast": "2",
}
_RULES = {
    "bayes_text": [
        {"name": "safety", "when": "mentions('smoke*', 'fire')", "then": "safety team"},
        {"name": "door", "when": "prediction = 'door' AND probability > 0.6", "then": "doors"},
    ],
    "linear": [{"name": "dear", "when": "upper > 20 AND carrier <> 'post'", "then": "quote"}],
}


def insert_rows(db, first, last):
    db.sql(f"INSERT INTO tickets {_ROWS.format(first=first, last=last)}")


def store_models(db, role):
    """Store two versions of each model. Return the first versions' results."""
    db.sql(f"CREATE TABLE tickets AS {_ROWS.format(first=1, last=FIRST_ROW_COUNT)}")
    probes = f"SELECT *, ARRAY[CAST(item AS TEXT)] AS items FROM ({_ROWS}) AS tickets"
    db.sql(f"CREATE TABLE probes AS {probes.format(first=1001, last=1006)}")
    for name, algorithm in ALGORITHMS.items():
        db.train(name, algorithm, SOURCES[name])
    first_results = call_functions(db)

    insert_rows(db, FIRST_ROW_COUNT + 1, ROW_COUNT)
    for name, algorithm in ALGORITHMS.items():
        if name == "bayes_columns":  # Store a second definition with different options.
            options = {"features": ["kilos", "slot"], "categorical": ["slot"], "alpha": 2}
            db.train(name, sqlml.NaiveBayes(target="product", **options), "tickets")
        elif not db.retrain(name, incremental=bool(algorithm.watermark)).is_live:
            db.promote(name, 2)
    db.train("unpromoted", ALGORITHMS["linear"], "tickets", promote=False)
    db.configure("linear", keep=5, min_score=0.1, time_limit="10m")

    for name, rules in _RULES.items():
        db.business_rules(name).set(rules[:1], otherwise="a person")
        db.business_rules(name).set(rules, otherwise="{prediction} team")
    db.sql(
        "CREATE VIEW routed AS SELECT id, sqlml.bayes_text_predict(body) AS product, outcome, "
        "sqlml.linear_predict(kilos, km, carrier) AS cost "
        "FROM probes, sqlml.bayes_text_decide(body)"
    )
    db.sql("CREATE VIEW priors AS SELECT model, label, probability FROM sqlml.class_priors")
    if role:
        db.grant(role, GRANTED[0])
        db.grant(role, GRANTED[1], inspect=True)
    return first_results


def build_calls(db):
    """Return a query for each stored function of each model, by the function's name."""
    calls = {}
    for name in ALGORITHMS:
        for suffix in db.model(name).functions:
            function = f"{name}_{suffix}"
            call = f"sqlml.{function}({_OTHER_ARGUMENTS.get(function, _ARGUMENTS[name])})"
            calls[function] = (
                f"SELECT id, {call} FROM probes"
                if suffix == "predict"
                else f"SELECT probes.id, answer.* FROM probes, {call} AS answer"
            )
    return calls


def call_functions(db):
    return {function: fetch_sorted(db, query) for function, query in build_calls(db).items()}


def read_views(db, columns=None):
    """Return each view's columns and rows. `columns` maps view names to the columns to select."""
    if columns is None:
        listed = db.sql(
            "SELECT table_schema || '.' || table_name FROM information_schema.views WHERE "
            "table_schema = 'sqlml' AND left(table_name, 1) <> '_' "
            "OR table_name IN ('routed', 'priors')"
        )
        columns = {view: db.sql(f"SELECT * FROM {view} LIMIT 0").columns for (view,) in listed}
    return {
        view: (names, fetch_sorted(db, f'SELECT "{_join_names(names)}" FROM {view}'))
        for view, names in columns.items()
    }


def call_api(db):
    """Return the results of the Python API methods that read a stored model version."""
    results = {}
    for name, algorithm in ALGORITHMS.items():
        model = db.model(name)
        results[name, "batch"] = sorted(model.predict_table("probes").rows, key=repr)
        results[name, "holdout"] = model.metrics if hasattr(algorithm, "holdout") else {}
        if getattr(algorithm, "target", None):
            results[name, "evaluation"] = model.evaluate("probes").metrics
    for name in _RULES:
        query = f"SELECT id, answer.* FROM probes, sqlml.{name}_decide({_ARGUMENTS[name]}) answer"
        results[name, "decisions"] = fetch_sorted(db, query)
    return results


def fetch_sorted(db, query):
    """Return the rows of `query`, sorted with floats rounded to 6 significant digits."""
    rows = db.sql(query).rows
    return sorted(rows, key=lambda row: [f"{x:.6g}" if type(x) is float else repr(x) for x in row])


def _join_names(names):
    return '", "'.join(names)


if __name__ == "__main__":
    database, output_file, *role = sys.argv[1:]
    with sqlml.connect(database) as db:
        recorded = {
            "first_results": store_models(db, next(iter(role), None)),
            "calls": build_calls(db),
            "results": call_functions(db),
            "views": read_views(db),
            "api": call_api(db),
        }
    Path(output_file).write_bytes(pickle.dumps(recorded))
