"""Synthetic catalogs. They have the sizes of real ones, and say nothing of accuracy."""

from itertools import combinations
from pathlib import Path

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
