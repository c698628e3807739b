"""The demo command: trains and uses the models of a fictional widget manufacturer."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from sqlml import AssociationRules, KMeans, LinearRegression, NaiveBayes
from sqlml.algorithms.base import Algorithm
from sqlml.api.database import Database
from sqlml.cli import session
from sqlml.cli.train import summarize_versions
from sqlml.core.errors import Error
from sqlml.core.results import Result
from sqlml.data import demo

_TABLE_WRITERS = {
    "demo_complaints": demo.write_complaints,
    "demo_shipments": demo.write_shipments,
    "demo_customers": demo.write_customers,
    "demo_sales": demo.write_sales,
}
MODELS: dict[str, tuple[Algorithm, str]] = {
    **{name: (NaiveBayes(text="body", target=name), "demo_complaints") for name in demo.TARGETS},
    "shipping": (LinearRegression(target="cost", exclude="id"), "demo_shipments"),
    "segment": (KMeans(k=3, exclude="id"), "demo_customers"),
    "upsell": (AssociationRules(basket="basket", item="item"), "demo_sales"),
}
_COMPLAINT = "The hinge snapped after two days. I got it at your Leeds shop and want my money back."
_SUGGESTED_QUERIES = (
    "SELECT sqlml.product_predict('The hinge snapped after two days')",
    "SELECT word, label, p_label_given_word FROM sqlml.word_probabilities "
    "WHERE model = 'product' ORDER BY 3 DESC LIMIT 10",
    "SELECT term, coefficient, p_value FROM sqlml.coefficients WHERE model = 'shipping'",
    "SELECT id, sqlml.segment_predict(orders, spend) FROM demo_customers LIMIT 10",
    "SELECT * FROM sqlml.association_rules WHERE model = 'upsell' ORDER BY lift DESC",
)


@click.command("demo")
def run_demo() -> None:
    """Train and use example models on synthetic data.

    Loads synthetic tables named demo_..., and trains models that route complaints, price
    shipments, group customers and suggest accessories. It never replaces your tables or models.
    """
    db = session.open_database(writes=True)
    _reject_name_conflicts(db)
    load_missing_tables(db)
    models = {name: db.train(name, *definition) for name, definition in MODELS.items()}
    predictions = [(name, *models[name].score(_COMPLAINT)[0][:2]) for name in demo.TARGETS]
    explanation = models["product"].explain(_COMPLAINT)
    session.print_message("Trained on synthetic tables. A new complaint says:")
    session.print_message(f'  "{_COMPLAINT}"')
    session.print_message("")
    session.print_sections(
        {
            "models": summarize_versions(list(models.values())),
            "predictions": Result(["model", "prediction", "probability"], predictions),
            "why_that_product": Result(explanation.columns, explanation.rows[:3]),
            "cost_of_12_kilos_over_300_km_by_courier": models["shipping"].score(12, 300, "courier"),
            "customer_segments": models["segment"].describe()["clusters"],
            "to_offer_with_a_garden_widget": models["upsell"].rank(["garden widget"]),
        }
    )
    session.print_message("")
    session.print_message(f"The models are tables in {db.description}. SQL to try next:")
    db_option = " --db ..." if session.is_database_given() else ""
    for query in _SUGGESTED_QUERIES:
        session.print_message(f'  sqlml{db_option} sql "{query}"')


def _reject_name_conflicts(db: Database) -> None:
    for name in MODELS.keys() & db.model_names():
        if not db.model(name).facts()["source"].endswith(f'."{MODELS[name][1]}"'):
            raise Error(
                f'The demo would replace the existing model "{name}". '
                "Run it in another database: sqlml demo --db demo.duckdb"
            )


def load_missing_tables(db: Database) -> None:
    with TemporaryDirectory() as directory:
        for table, write_file in _TABLE_WRITERS.items():
            if not db.has_table(table):
                write_file(file := Path(directory, f"{table}.csv"))
                db.load(file, table)
