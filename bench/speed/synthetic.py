"""Synthetic catalogs. They have the sizes of real ones, and say nothing of accuracy."""

import random
import re
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
PER_PRODUCT = 6


def ready_made(folder: Path, listings: int) -> Path:
    """Vectors 384 wide: a family's direction, plus a product's, plus noise."""
    folder.mkdir()
    rng, first = np.random.default_rng(0), 0
    families = rng.standard_normal((2000, 384), np.float32)
    for part, share in SHARES.items():
        rows = np.arange(int(listings * share))
        family = rng.integers(len(families), size=len(rows) // PER_PRODUCT + 1)
        products = families[family] + 0.5 * rng.standard_normal((len(family), 384), np.float32)
        noise = 0.7 * rng.standard_normal((len(rows), 384), np.float32)
        np.save(folder / f"embeddings_{part}.npy", products[rows // PER_PRODUCT] + noise)
        np.save(folder / f"item_ids_{part}.npy", first + rows)
        table = {"itemId": first + rows, "title": "listing", "label": first + rows // PER_PRODUCT}
        table["departmentIds"] = family[rows // PER_PRODUCT] % 50
        pd.DataFrame(table).to_csv(folder / f"{part}_split.csv", index=False)
        first += len(rows)
    return folder


def with_texts_and_photos(folder: Path, listings: int, photos: bool) -> Path:
    """Made-up words, of which a product's listings share most. It has the groups of five that the peer needs."""
    (folder / "images" if photos else folder).mkdir(parents=True)
    rng = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in combinations("abcdefghijklmnopqrst", 3)])
    for part, share in SHARES.items():
        rows: list[tuple[str, ...]] = []
        for product in range(int(listings * share) // PER_PRODUCT):
            own, colours = rng.choice(words, 24), rng.integers(256, size=(8, 6, 3))
            for _ in range(PER_PRODUCT):
                item, title = f"{part}{len(rows)}", [*rng.choice(own, rng.integers(6, 20)), *rng.choice(words, 4)]
                rows.append(
                    (item, " ".join(title), " ".join(rng.choice(words, rng.integers(30, 200))), f"{part}{product}")
                )
                if photos:
                    pixels = (colours + rng.normal(0, 30, colours.shape)).clip(0, 255).astype(np.uint8)
                    Image.fromarray(pixels).resize((384, 512)).save(folder / f"images/{item}.jpg")
        table = pd.DataFrame(rows, columns=["itemId", "title", "description", "label"])
        table.to_csv(folder / f"{part}_split.csv", index=False)
        members = np.stack([rng.choice(len(rows) // PER_PRODUCT, 5, replace=False) for _ in range(4000)]) * PER_PRODUCT
        members[::5, 1] = members[::5, 0]
        members[:, 1] += 1
        groups = pd.DataFrame(table.itemId.to_numpy()[members], columns=[f"item{n}" for n in range(1, 6)])
        if part != "train":
            name = "groups_5.csv" if part == "test" else "val_groups_5.csv"
            groups.assign(label=(groups.index % 5 == 0).astype(int)).to_csv(folder / name, index=False)
    (folder / "study.toml").write_text("group_sizes = [5]\ncustom_splits = false\n")
    return folder


def as_a_seller_would(title: str, rng: random.Random) -> str:
    """Two of: a word dropped, a typo, the first word moved, a phrase added, dashes in codes, capitals."""
    words = title.split()
    for change in rng.sample(range(6), 2):
        at = rng.randrange(len(words))
        if change == 0 and len(words) > 4:
            del words[at]
        elif change == 1 and len(words[at]) > 4:
            cut = rng.randrange(len(words[at]))
            words[at] = words[at][:cut] + words[at][cut + 1 :]
        elif change == 2:
            words = words[1:] + words[:1]
        elif change == 3:
            words.insert(rng.choice([0, len(words)]), rng.choice(["NEW", "original", "free delivery", "best price"]))
        elif change == 4:
            words = [re.sub(r"(?<=[a-z])(?=\d)", "-", word) for word in words]
        elif change == 5:
            words = [word.upper() for word in words]
    return " ".join(words)


def with_planted_twins(real: list[str], rows: int) -> Any:
    """One row in 50 is an altered twin of a real title. Those without a twin are pieces of four real titles each."""
    rng, split = random.Random(0), [title.split() for title in real]
    planted = rng.sample(real, min(rows // 50, len(real)))
    titles, labels = planted + [as_a_seller_would(title, rng) for title in planted], 2 * list(range(len(planted)))
    rng = random.Random(1)
    while len(titles) < rows:
        pieces = [words[(at := rng.randrange(len(words))) : at + 3] for words in rng.sample(split, 4)]
        labels.append(len(titles))
        titles.append(" ".join(word for piece in pieces for word in piece))
    table = pd.DataFrame({"title": titles, "label": labels}).sample(frac=1, random_state=0)
    return table.assign(itemId=range(rows))


def listings(path: Path, rows: int) -> None:
    """The example catalog's columns, with its rows repeated under new ids, titles and products."""
    example = pd.read_csv(Path(__file__).parents[2] / "data/example/items.csv", dtype=str, keep_default_na=False)
    table, ids = example.sample(rows, replace=True, random_state=0).reset_index(drop=True), pd.Series(range(rows))
    table.assign(itemId=ids, title=table.title + " " + ids.astype(str), label=ids // PER_PRODUCT).to_csv(
        path, index=False
    )
