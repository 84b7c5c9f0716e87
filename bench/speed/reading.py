"""Reading and preparing a catalog, as whole commands. Run as a script, this is the peer."""

import re
import sys
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from harness import Bench


def with_pandas(path: str) -> None:
    """Ids checked, texts composed, prices and tags parsed, products numbered and split. It stores nothing."""
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert table.itemId.is_unique
    for column in ["title", "description"]:
        table[column] = table[column].str.replace(r"<[^>]+>|\s\s+", " ", regex=True).str.strip().str.normalize("NFC")
    digits = table.price.str.replace(r"[^\d.,]|[.,](?=\d{3})", "", regex=True)
    table["price"] = pd.to_numeric(digits.str.replace(",", "."), errors="coerce")
    for column in ["colorTagIdsString", "departmentIds"]:
        table[column] = table[column].map(re.compile(r"\w+").findall)
    table["product"] = pd.factorize(table.label)[0]
    print((pd.util.hash_pandas_object(table.label, index=False) % 5).value_counts())


def reading(bench: "Bench") -> None:
    import synthetic

    for rows in (int(130_000 * bench.args.size), int(1_300_000 * bench.args.size)):
        folder = bench.fresh()
        folder.mkdir()
        synthetic.listings(folder / "items.csv", rows)
        flags = ["--methods", "random", "--no-custom", "--group-sizes", 5, "--store", bench.fresh()]
        ours = bench.run(bench.twinset, "submit", folder, *flags)
        theirs = bench.run(sys.executable, __file__, folder / "items.csv")
        note = f"{ours.gigabytes:.2f} GB against {theirs.gigabytes:.2f}"
        bench.compare(f"reading {rows} synthetic listings", ours, "pandas", theirs, 2, note)


PARTS = {"reading": reading}

if __name__ == "__main__":
    with_pandas(sys.argv[1])
