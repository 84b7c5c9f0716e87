"""How full Twinset keeps a simulated language model server, beside Python's `openai` client.

    pip install openai aiohttp httpx-aiohttp
    python bench/llm.py target/release/twinset

Every time is of a whole `twinset llm` command, from an empty store to its result folder, on a synthetic catalog.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

RUNS = 10


def build_server() -> str:
    command = ["cargo", "bench", "--bench", "llm_server", "--no-run", "--quiet", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, cwd=Path(__file__).parent).splitlines())
    return str(next(said["executable"] for said in messages if said.get("target", {}).get("name") == "llm_server"))


def write_catalog(folder: Path, groups: int) -> None:
    rng, words = random.Random(0), [f"word{number}" for number in range(5000)]
    items = [f"{row},{' '.join(rng.sample(words, 10))},{row}" for row in range(5000)]
    (folder / "items.csv").write_text("\n".join(["itemId,title,label", *items]))
    rows = [",".join(map(str, [*rng.sample(range(5000), 5), row % 2])) for row in range(groups)]
    (folder / "groups_5.csv").write_text("\n".join(["item1,item2,item3,item4,item5,label", *rows]))


def twinset_seconds(binary: str, calls: int, flags: list[str], study: str = "", **variables: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_catalog(Path(folder), calls // RUNS)
        (Path(folder) / "study.toml").write_text(study)
        command = [binary, "llm", ".", "--group-sizes", "5", "--no-custom", "--n-runs", str(RUNS), *flags]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)
        return time.perf_counter() - start


def tally(url: str) -> dict[str, float]:
    counts: dict[str, float] = json.load(urllib.request.urlopen(f"{url}/health"))
    return counts


@contextmanager
def serving(server: str, capacity: int, seconds: float, refuses: bool) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"CAPACITY": str(capacity), "SECONDS_NONE": str(seconds), "SECONDS_LOW": "0"}
    process = subprocess.Popen([server, "--port", str(port)], env=settings | ({"REFUSE": "1"} if refuses else {}))
    try:
        while True:
            with suppress(OSError):
                tally(f"http://127.0.0.1:{port}")
                break
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()


async def openai_rate(url: str, in_flight: int, with_aiohttp: bool) -> float:
    """Calls a second in 15 s, after 5 s to open connections. It stores nothing."""
    import openai

    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=in_flight, max_keepalive_connections=in_flight)
    transport = openai.DefaultAioHttpClient if with_aiohttp else openai.DefaultAsyncHttpxClient
    messages: Any = [{"role": "user", "content": "word1234 " * 120}]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="-", http_client=transport(limits=limits)) as client:

        async def ask() -> None:
            while True:
                await client.chat.completions.create(model="simulated", messages=messages, max_tokens=128)

        askers = [asyncio.create_task(ask()) for _ in range(in_flight)]
        await asyncio.sleep(5)
        start, before = time.perf_counter(), tally(url)["answered"]
        await asyncio.sleep(15)
        rate = (tally(url)["answered"] - before) / (time.perf_counter() - start)
        for asker in askers:
            asker.cancel()
        return rate


def capacities(binary: str, server: str) -> None:
    seconds, rounds, rate = 0.25, 200, 0.0
    for capacity in (64, 512, 2048):
        for refuses in (True, False):
            with serving(server, capacity, seconds, refuses) as url:
                whole = twinset_seconds(binary, capacity * rounds, ["--modes", "none", "--base-url", url])
                counts = tally(url)
            ideal, rate = counts["answered"] / capacity * seconds, counts["answered"] / whole
            print(
                f"capacity {capacity}, {'refusing' if refuses else 'queueing'}: {ideal / counts['seconds']:.1%} full "
                f"from first call to last, {ideal / whole:.1%} over the command; {rate:,.0f} calls a second, "
                f"{counts['refused'] / counts['answered']:.1%} refusals",
                flush=True,
            )
    for with_aiohttp, in_flight in [(False, 128), (False, 512), (True, 512), (True, 2048)]:
        with serving(server, 2048, seconds, refuses=False) as url:
            theirs = asyncio.run(openai_rate(url, in_flight, with_aiohttp))
        kind = "aiohttp" if with_aiohttp else "httpx"
        print(f"openai on {kind}, {in_flight} in flight: {theirs:,.0f} a second ({rate / theirs:.1f}x)", flush=True)


def two_servers(binary: str, server: str) -> None:
    """Two workers each start the simulated server in vLLM's place."""
    with tempfile.TemporaryDirectory() as programs:
        (Path(programs) / "vllm").symlink_to(server)
        variables = {"CAPACITY": "64", "SECONDS_NONE": "0.04", "SECONDS_LOW": "0.4", "CUDA_VISIBLE_DEVICES": "0,1"}
        variables["PATH"] = f"{programs}:{os.environ['PATH']}"
        study = "[llm]\nweights = '.'\nrevision = 'simulated'\npin_modes = "
        fixed, helping = (twinset_seconds(binary, 16_000, [], study + pin, **variables) for pin in ("true", "false"))
    print(f"two servers: {fixed:.1f} s with one for each mode, {helping:.1f} s helping ({fixed / helping:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda path: str(Path(path).resolve()))
    binary, server = parser.parse_args().binary, build_server()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    two_servers(binary, server)
    capacities(binary, server)


if __name__ == "__main__":
    main()
