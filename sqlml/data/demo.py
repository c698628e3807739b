"""Writes deterministic synthetic CSV files for a fictional widget manufacturer."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from random import Random

TARGETS = ("product", "category", "location", "resolution")

_PARTS = {
    "folding widget": ("hinge", "latch", "folding arm", "locking pin", "handle"),
    "smart widget": ("screen", "battery", "charger", "sensor", "button"),
    "garden widget": ("hose", "nozzle", "valve", "sprinkler head", "handle"),
    "turbo widget": ("motor", "fan", "drive belt", "gearbox", "button"),
}
_PROBLEMS = {
    "breakage": (
        "The {part} snapped after {time}.",
        "My {part} is cracked and has stopped working.",
        "The {part} broke within {time} of normal use.",
        "After {time} the {part} fell apart.",
    ),
    "delivery": (
        "The new {part} arrived {time} late.",
        "The box was crushed and the {part} was missing.",
        "I have waited {time} and the courier has still not brought the {part}.",
        "The parcel with my {part} went to the wrong address.",
    ),
    "billing": (
        "I was charged twice for the {part}.",
        "The invoice for the {part} is higher than the price you quoted.",
        "You billed my card for a {part} that I cancelled {time} ago.",
    ),
    "safety": (
        "The {part} got so hot that it burnt my hand.",
        "There was smoke from the {part} after {time}.",
        "A sharp edge on the {part} cut one of my children.",
        "The {part} broke and a piece nearly hit two people.",
    ),
}
_CITIES = {
    "north": ("Leeds", "York", "Newcastle"),
    "south": ("Brighton", "Portsmouth", "Dover"),
    "west": ("Bristol", "Cardiff", "Exeter"),
}
_PURCHASES = ("I bought it in {}.", "It came from your {} shop.", "I got it at the {} store.")
_REQUESTS = {
    "refund": ("I want my money back.", "Please refund me.", "Return my payment, please."),
    "replacement": ("Please send a new one.", "I would like it replaced.", "Can you swap it?"),
    "repair": ("Can someone fix it?", "Please repair it.", "It needs an engineer to mend it."),
    "call back": ("Please phone me today.", "I want to speak to a manager.", "Call me about this."),
}
_USUAL_RESOLUTIONS = {
    "breakage": ("repair", "repair", "replacement", "refund"),
    "delivery": ("replacement", "replacement", "refund", "call back"),
    "billing": ("refund", "refund", "refund", "call back"),
    "safety": ("call back", "call back", "refund", "replacement"),
}
_DURATIONS = ("two days", "a week", "three weeks", "a month", "ten days")
_CLOSINGS = ("This is not good enough.", "I have been a customer for years.", "Thank you.", "", "")

_SURCHARGES = {"courier": 6, "freight": 14, "post": 0}
# Each element of _CUSTOMER_CENTROIDS is a tuple (orders, spend).
_CUSTOMER_CENTROIDS = ((2, 40), (2, 40), (24, 70), (6, 400))
_ACCESSORIES = {
    "folding widget": ("carry case", "hinge oil"),
    "garden widget": ("hose", "nozzle"),
    "smart widget": ("charger", "carry case"),
    "turbo widget": ("drive belt", "ear plugs"),
}


def write_complaints(path: Path, row_count: int = 2000) -> None:
    random = Random(1)
    rows = ([number, *_generate_complaint(random)] for number in range(1, row_count + 1))
    _write_csv(path, ["id", "body", *TARGETS], rows)


def _generate_complaint(random: Random) -> tuple[str, ...]:
    choose = random.choice
    product, category, location = (choose(list(keys)) for keys in (_PARTS, _PROBLEMS, _CITIES))
    resolution = choose(_USUAL_RESOLUTIONS[category])
    problem = choose(_PROBLEMS[category])
    sentences = [problem.format(part=choose(_PARTS[product]), time=choose(_DURATIONS))]
    # Omit the location from 10% of rows and the request from 20%, so that accuracy is below 1.
    if random.random() < 0.9:
        sentences.append(choose(_PURCHASES).format(choose(_CITIES[location])))
    if random.random() < 0.8:
        sentences.append(choose(_REQUESTS[resolution]))
    body = " ".join([*sentences, choose(_CLOSINGS)]).strip()
    return body, product, category, location, resolution


def write_shipments(path: Path) -> None:
    random, rows = Random(2), []
    for number in range(1, 1001):
        kilos, km = round(random.uniform(0.5, 30), 1), random.randint(5, 600)
        carrier = random.choice(list(_SURCHARGES))
        cost = 3 + 0.8 * kilos + 0.02 * km + _SURCHARGES[carrier] + random.gauss(0, 1.5)
        rows.append((number, kilos if number % 50 else None, km, carrier, round(cost, 2)))
    _write_csv(path, ["id", "kilos", "km", "carrier", "cost"], rows)


def write_customers(path: Path) -> None:
    random, rows = Random(3), []
    for number in range(1, 201):
        centroid = random.choice(_CUSTOMER_CENTROIDS)
        rows.append((number, *(round(each * random.uniform(0.7, 1.3)) for each in centroid)))
    _write_csv(path, ["id", "orders", "spend"], rows)


def write_sales(path: Path) -> None:
    random, rows = Random(4), []
    for basket in range(1, 1001):
        widget = random.choice(list(_ACCESSORIES))
        accessories = zip(_ACCESSORIES[widget], (0.7, 0.4), strict=True)
        items = [item for item, probability in accessories if random.random() < probability]
        rows += [(basket, item) for item in [widget, *items]]
    _write_csv(path, ["basket", "item"], rows)


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
