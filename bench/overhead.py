"""What the engine costs beside Dask and HyperQueue, on tasks that do nothing.

    pip install dask distributed hyperqueue
    python bench/overhead.py [--s3 s3://bucket/prefix]

Every rate is the median of three runs, from the first submission to the last result, with the workers already up.
Each system runs in several shapes, and its best counts. HyperQueue listens on all interfaces.
"""

import argparse
import json
import logging
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TASKS = 20_000


def twinset(**options: object) -> dict[str, float]:
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    command = ["cargo", "bench", "--quiet", "--bench", "overhead", "--", *flags]
    figures: dict[str, float] = json.loads(subprocess.check_output(command, cwd=ROOT))
    return figures


def twinset_seconds(parent: str | None, slots: int) -> float:
    return twinset(store=parent and f"{parent}/{uuid.uuid4()}", tasks=TASKS, workers=2, slots=slots)["seconds"]


def nothing(_: int) -> None:
    pass


def dask_seconds(workers: int, threads: int, processes: bool) -> float:
    from distributed import Client, LocalCluster, wait

    shape = {"n_workers": workers, "threads_per_worker": threads, "processes": processes}
    host = "127.0.0.1" if processes else None
    with (
        LocalCluster(**shape, host=host, dashboard_address=None, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
    ):
        wait(client.map(nothing, range(-100, 0)))
        start = time.perf_counter()
        wait(client.map(nothing, range(TASKS)))
        return time.perf_counter() - start


def hyperqueue_seconds(cores: int) -> float:
    """Its tasks are programs, so each starts `true`. It keeps no journal here."""
    from hyperqueue import Job, LocalCluster
    from hyperqueue.cluster import WorkerConfig

    with tempfile.TemporaryDirectory() as folder, LocalCluster(folder, WorkerConfig(cores=cores)) as cluster:
        client, job = cluster.client(), Job()
        for _ in range(TASKS):
            job.program(["/bin/true"], stdout=None, stderr=None, cwd=folder)
        start = time.perf_counter()
        client.wait_for_jobs([client.submit(job)])
        return time.perf_counter() - start


def rate(name: str, shapes: list[Callable[[], float]]) -> float:
    best = max(TASKS / statistics.median(shape() for _ in range(3)) for shape in shapes)
    print(f"{name}: {best:,.0f} tasks a second", flush=True)
    return best


def recovery(name: str, store: str) -> None:
    twinset(store=store, tasks=99_000, slots=16)
    figures = twinset(store=store, tasks=100_000)
    print(
        f"recovering {figures['cached']:,} of 100,000 tasks {name}: planned after {figures['planned']:.1f} s, "
        f"ended after {figures['seconds']:.1f} s, in {figures['megabytes']:.0f} MB",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--s3", help="a prefix to fill with stores, on the usual AWS_* settings")
    s3: str | None = parser.parse_args().s3
    with tempfile.TemporaryDirectory() as folder:
        stores = {"on disk": folder} | ({"on S3": s3} if s3 else {})
        ours = rate("Twinset, in memory", [partial(twinset_seconds, None, slots) for slots in (1, 16)])
        for name, parent in stores.items():
            rate(f"Twinset, {name}", [partial(twinset_seconds, parent, 16)])
        shapes = [(1, 16, True), (2, 1, True), (1, 2, False)]
        print(f"ratio to Dask: {ours / rate('Dask', [partial(dask_seconds, *shape) for shape in shapes]):.1f}")
        rate("HyperQueue", [partial(hyperqueue_seconds, cores) for cores in (2, 16)])
        for name, store in [("in memory", None), *((name, f"{parent}/sleep") for name, parent in stores.items())]:
            seconds = twinset(store=store, tasks=256 * 20, sleep=1, workers=256, slots=1)["seconds"]
            print(f"256 workers, 20 tasks of 1 s each, {name}: {1 - 20 / seconds:.1%} lost", flush=True)
        for name, parent in stores.items():
            recovery(name, f"{parent}/{uuid.uuid4()}")


if __name__ == "__main__":
    main()
