"""`train`, `check` and `dedupe`: how right they are beside peers, and how they scale. --keep reuses embeddings."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import synthetic
from harness import Bench, Timed
from scipy.sparse.csgraph import connected_components
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import f1_score, precision_score, recall_score
from sklearn.metrics.cluster import pair_confusion_matrix

from studies import model_flags


def read(path: Path) -> Any:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def twinset(bench: Bench, name: str, *arguments: Any) -> Timed:
    """Its answer is the path of what the command wrote."""
    out, store = bench.fresh(), (bench.args.keep or bench.scratch).absolute() / name / "store"
    ran = bench.run(bench.twinset, *arguments, "--store", store, "--out", out)
    print("".join(f"    {line}\n" for line in ran.answer.splitlines() if "on validation" in line), end="")
    return Timed(ran.seconds, out, ran.gigabytes)


def pair_figures(products: Any, clusters: Any) -> tuple[float, float, float]:
    """F1, precision and recall."""
    (_, false), (missed, found) = pair_confusion_matrix(products, clusters)
    return 2 * found / max(2 * found + false + missed, 1), found / max(found + false, 1), found / max(found + missed, 1)


def best_components(products: Any, likeness: Any, thresholds: Any) -> float:
    """The peers are given the threshold that is best on the test part itself."""
    return max(pair_figures(products, connected_components(likeness >= at, directed=False)[1])[0] for at in thresholds)


def tf_idf(test: Any) -> float:
    kinds: list[Any] = [{"analyzer": "char_wb", "ngram_range": (3, 3)}, {"token_pattern": r"\w+"}]
    vectors = [TfidfVectorizer(dtype=np.float32, sublinear_tf=True, **kind).fit_transform(test.title) for kind in kinds]
    near = [(likeness := each @ each.T).multiply(likeness >= 0.3) for each in vectors]
    return max(best_components(test.label, likeness, np.arange(0.3, 1, 0.02)) for likeness in near)


def splink(train: Any, test: Any) -> float:
    """Fellegi-Sunter on the titles' words, codes and rarest words, fitted on the train labels."""
    import splink.comparison_library as compare
    from scipy.sparse import coo_matrix
    from splink import DuckDBAPI, Linker, SettingsCreator

    def linker(table: Any, settings: Any) -> Any:
        words = [sorted(set(re.findall(r"\w+", title.lower()))) for title in table.title]
        counts = Counter(word for row in words for word in row)
        rows = {"unique_id": range(len(table)), "label": table.label, "title": table.title.str.lower(), "words": words}
        rows["codes"] = [[word for word in row if len(word) > 3 and re.search(r"\d", word)] or None for row in words]
        rows["rare"] = [sorted((word for word in row if counts[word] > 1), key=counts.__getitem__)[:3] for row in words]
        return Linker(DuckDBAPI().register(pd.DataFrame(rows)), settings, log_level="ERROR")

    sizes = {"words": [8, 6, 4, 3, 2], "codes": [1], "rare": [3, 2, 1]}
    comparisons = [compare.ArrayIntersectAtSizes(name, levels) for name, levels in sizes.items()]
    comparisons.append(compare.JaroWinklerAtThresholds("title", [0.95, 0.88, 0.8, 0.7]))
    blocks = [{"blocking_rule": "l.rare = r.rare", "arrays_to_explode": ["rare"]}]
    settings = SettingsCreator("dedupe_only", comparisons, blocking_rules_to_generate_predictions=blocks)
    trained = linker(train, settings)
    trained.training.estimate_u_using_random_sampling(max_pairs=1e6)
    trained.training.estimate_m_from_label_column("label")
    pairs = linker(test, trained.misc.save_model_to_json()).inference.predict().as_pandas_dataframe()
    ranks = pairs.match_weight.rank(method="dense")
    likeness = coo_matrix((ranks, (pairs.unique_id_l, pairs.unique_id_r)), (len(test),) * 2).tocsr()
    return best_components(test.label, likeness, np.unique(ranks))


def with_few_twins(table: Any) -> Any:
    """One product in ten keeps two of its listings, and the others one."""
    table = table.sample(frac=1, random_state=0)
    kept = 1 + table.label.isin(table.label.drop_duplicates().sample(frac=0.1, random_state=0))
    return table[table.groupby("label").cumcount() < kept]


def clusters(bench: Bench) -> None:
    for catalog in bench.tables:
        folder, flags = bench.fresh(), model_flags(bench)
        folder.mkdir()
        if (catalog / "images").is_dir():
            (folder / "images").symlink_to(catalog / "images")
        test, model = read(catalog / "test_split.csv"), twinset(bench, catalog.name, "train", catalog, *flags).answer
        for kind, table in {"whole": test, "few twins": with_few_twins(test)}.items():
            table.to_csv(folder / "items.csv", index=False)
            for name, options in {"with a model": ["--model", model], "without labels": flags}.items():
                found = read(twinset(bench, catalog.name, "dedupe", folder / "items.csv", *options).answer)
                f1, precision, recall = pair_figures(table.label, found.cluster)
                print(f"{catalog.name}, {kind}, {name}: pair F1 {f1:.3f} ({precision:.3f}, {recall:.3f})", flush=True)


def cluster_peers(bench: Bench) -> None:
    for catalog, train in bench.tables.items():
        test = read(catalog / "test_split.csv")
        print(f"{catalog.name}: TF-IDF {tf_idf(test):.3f}; with few twins {tf_idf(with_few_twins(test)):.3f}")
        print(f"  Splink {splink(train, test):.3f}", flush=True)


def precision(bench: Bench) -> None:
    for catalog in bench.tables:
        model = twinset(bench, catalog.name, "train", catalog, *model_flags(bench)).answer
        for groups in [catalog / f"groups_{split}.csv" for split in ["5", "10", "hard_5"]]:
            flags = ["--model", model, "--precision", 0.95]
            ran = twinset(bench, catalog.name, "check", catalog / "test_split.csv", groups, *flags)
            both = read(groups).label == "1", read(ran.answer).pred == "1"
            right, found = precision_score(*both), recall_score(*both)
            print(f"{catalog.name}, {groups.stem}: precision {right:.3f}, recall {found:.3f}", flush=True)


def pairs(bench: Bench) -> None:
    for folder in (folder.absolute() for folder in bench.args.pairs):
        names = read(folder / "tableA.csv").columns
        tables = ["--against", folder / "tableB.csv", "--columns", f"id=id,title={names[1]},description={names[2]}"]
        labels = ["--pairs", folder / "train.csv", "--val-pairs", folder / "valid.csv"]
        model = twinset(
            bench, folder.name, "train", folder / "tableA.csv", *tables, *labels, *model_flags(bench)
        ).answer
        for part in [folder / "valid.csv", folder / "test.csv"]:
            found = read(
                twinset(bench, folder.name, "check", folder / "tableA.csv", part, *tables, "--model", model).answer
            )
            print(
                f"{folder.name}, {part.stem}: F1 {f1_score(read(part).label == '1', found.pred == '1'):.3f}", flush=True
            )


def million(bench: Bench) -> None:
    real = pd.concat(table.drop_duplicates("label") for table in bench.tables.values()).title.drop_duplicates()
    real, encoder = list(real.sample(frac=1, random_state=0)), bench.args.text_models.split(",")[-1]
    labelled, items = bench.fresh(".csv"), bench.fresh(".csv")
    # The model learns from other real titles than those that it is tried on.
    synthetic.with_planted_twins(real[:2000], 40_000).to_csv(labelled, index=False)
    model = twinset(bench, "million", "train", labelled, "--text-model", encoder).answer
    trained, untrained = ["--model", model], ["--text-model", encoder]
    for size, flags in [(100_000, untrained), (100_000, trained), (1_000_000, trained)]:
        table = synthetic.with_planted_twins(real[2000:], int(size * bench.args.size))
        table.drop(columns="label").to_csv(items, index=False)
        twinset(bench, "million", "embed", items, "--column", "title", "--model", encoder).answer.unlink()
        ran = twinset(bench, "million", "dedupe", items, *flags)
        _, right, found = pair_figures(table.label, read(ran.answer).cluster)
        figures = f"{ran.seconds:.1f} s, {ran.gigabytes:.2f} GB; pair precision {right:.3f}, recall {found:.3f}"
        print(f"{len(table)} synthetic titles, {'with a' if flags is trained else 'no'} model: {figures}", flush=True)


PARTS = {
    "clusters": clusters,
    "cluster-peers": cluster_peers,
    "precision": precision,
    "pairs": pairs,
    "million": million,
}
