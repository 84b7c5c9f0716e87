"""Writes the four smaller studies' synthetic examples beside this file.

usage: python data/make_studies.py
"""

import csv
import gzip
import json
import random
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
BRANDS = ["norvaleo", "kestrilo", "maravund", "tillowick", "ozelmar", "brinnova", "quendal", "vashti & co"]


def write(name: str, content: bytes) -> None:
    (HERE / name).parent.mkdir(parents=True, exist_ok=True)
    (HERE / name).write_bytes(content)


def write_lines(name: str, lines: Iterable[Any]) -> None:
    write(name, "".join(json.dumps(line) + "\n" for line in lines).encode())


def write_table(name: str, rows: list[Any]) -> None:
    write(name, b"")
    with (HERE / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def paraphrase(rng: random.Random) -> None:
    """News of invented shops, told in two ways. Some retellings change the figure, and are no paraphrase."""
    events = [
        ("{0} will open {1} shops in {2}.", "{2} is getting {1} new stores from {0}."),
        ("{0} cut its prices by {1} percent in {2}.", "In {2}, {0} is now {1} percent cheaper."),
        ("{0} hired {1} people in {2}.", "{1} workers joined {0} in {2}."),
        ("{0} recalled {1} products in {2}.", "{2} saw {1} items of {0} taken off the shelves."),
    ]
    stories = list(product(events, BRANDS, ["Spain", "Poland", "Canada", "Japan", "Kenya", "Peru"]))
    rng.shuffle(stories)
    for part, some in [("train", stories[:100]), ("val", stories[100:146]), ("test", stories[146:])]:
        sentences, pairs = [], []
        for number, (tellings, brand, country) in enumerate(some):
            figure, is_pair = rng.randrange(3, 60), rng.random() < 0.65
            ids = [f"{part}_{number}{side}" for side in "ab"]
            figures = [figure, figure if is_pair else figure + rng.randrange(5, 30)]
            sentences += [
                [i, t.format(brand.title(), n, country)] for i, t, n in zip(ids, tellings, figures, strict=True)
            ]
            pairs += [ids] * is_pair
        rng.shuffle(sentences)
        write_table(f"paraphrase/{part}_sentences.csv", [["id", "text"], *sentences])
        write_table(f"paraphrase/{part}_pairs.csv", [["id1", "id2"], *pairs])


def value_grouping(rng: random.Random) -> None:
    """Each type lacks seeds for one attribute that another type has seeds for."""
    common = {
        "Brand": BRANDS,
        "Net content": [f"{n} oz" for n in (4, 6, 8, 10, 12, 16, 24, 32)],
        "Pack size": [f"pack of {n}" for n in (2, 3, 4, 6, 8, 10, 12, 24)],
    }
    flavours = ["vanilla", "hazelnut", "caramel", "dark chocolate", "cinnamon", "almond", "maple", "coconut"]
    scents = ["lavender", "sandalwood", "rose", "tea tree", "eucalyptus", "jasmine", "cedar", "sea breeze"]
    types = [
        ("coffee", "dev", "Brand", {"Flavor": flavours}),
        ("cereal", "test", "Pack size", {"Flavor": flavours}),
        ("soap", "test", "Net content", {"Scent": scents}),
    ]
    for name, part, unseeded, own in types:
        groups = {"Brand": BRANDS} | own | common
        titles = [[rng.choice(values) for values in groups.values()] for _ in range(40)]
        raw = [
            {"asin": f"{name}-{n}", "title": "{} {}, {} ({})".format(*title).title()} for n, title in enumerate(titles)
        ]
        write_lines(f"value-grouping/raw/{name}.jsonl", raw)
        write_lines(f"value-grouping/candidate/{name}.chunk.jsonl", titles)
        write(f"value-grouping/candidate/{name}.asin.txt", "".join(title["asin"] + "\n" for title in raw).encode())
        write_lines(f"value-grouping/seed/{name}.seed.jsonl", [[a, v[:3]] for a, v in groups.items() if a != unseeded])
        write_lines(f"value-grouping/{part}/{name}.eval.jsonl", groups.items())


def size_fit(rng: random.Random) -> None:
    """In RentTheRunway's raw layout. The outcome follows from the customer's true size and how the item runs."""
    customers = [(rng.gauss(10, 3), rng.randrange(60, 72)) for _ in range(150)]
    items = [(rng.gauss(0, 2), rng.choice(["dress", "gown", "jacket"])) for _ in range(20)]
    purchases = []
    for _ in range(1200):
        user, item = rng.randrange(len(customers)), rng.randrange(len(items))
        (true_size, height), (runs, category) = customers[user], items[item]
        size = max(0, 4 * round((true_size + rng.gauss(0, 1)) / 4))
        room = size + runs - true_size + rng.gauss(0, 0.7)
        purchase = {"user_id": str(100 + user), "item_id": str(900 + item), "size": size, "category": category}
        purchase["fit"] = "small" if room < -2.5 else "large" if room > 2.5 else "fit"
        measures = {"height": f"{height // 12}' {height % 12}\"", "weight": f"{round(95 + 4.5 * true_size)}lbs"}
        purchases.append(purchase | (measures | {"bust size": f"{32 + 2 * int(true_size // 5)}c"} if user % 5 else {}))
    write_lines("size-fit/purchases.jsonl", purchases)
    write_table("size-fit/questions.csv", [["user_id", "item_id"], ["101", "900"], ["a new customer", "903"]])


def graph(rng: random.Random, label: int, written: int) -> dict[str, Any]:
    """A tree with two marked nodes. They are neighbours in class 1, so only messages can tell the classes apart."""
    nodes = rng.randrange(6, 11)
    edges = [(rng.randrange(node), node) for node in range(1, nodes)]
    marked = rng.choice([(a, b) for b in range(nodes) for a in range(b) if ((a, b) in edges) == label])
    edges += [(b, a) for a, b in edges]
    return {
        "edge_index": list(zip(*edges, strict=True)),
        "edge_attr": [[1]] * len(edges),
        "x": [[1, 0] if node in marked else [0, 1] for node in range(nodes)],
        "num_nodes": nodes,
        "y": [[written]],
    }


def graphs(rng: random.Random) -> None:
    """The first 10% of A's training labels are wrong, and the first 25% of B's."""
    for name, part, count, wrong in [
        ("A", "train", 200, 20),
        ("A", "test", 60, 0),
        ("B", "train", 200, 50),
        ("B", "test", 60, 0),
    ]:
        some = [graph(rng, n % 2, (n + (n < wrong)) % 2) for n in range(count)]
        write(f"graphs/{name}/{part}.json.gz", gzip.compress(json.dumps(some).encode(), mtime=0))


if __name__ == "__main__":
    for make in (paraphrase, value_grouping, size_fit, graphs):
        make(random.Random(0))
