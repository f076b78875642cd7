"""Memory and disk for a map over many images, through HTTP, and for its rerun: `python -m benchmarks.images [ROWS]`."""

import asyncio
import contextlib
import random
import resource
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

import workflow_magics as wf
from tests.support.server import Server
from workflow_magics.records.store import sizes

SIDE = 448  # in grey noise, a PNG of 200 KB
WIDTH = 16


async def measure(title, paths, server):
    async def script():
        await wf.map(paths, f"Read it, {len(paths)}", files="item")

    began = time.process_time()
    run = await wf.run(script, model="own", base_url=server.url, concurrency=WIDTH, store="store")
    peak, stored = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3, sizes.of_paths([Path("store")]) / 1e6
    print(
        f"{title:8}{run.fresh:6,} fresh{run.replayed:7,} replayed   peak memory {peak:4.0f} MB   "
        f"store {stored:6,.0f} MB   CPU {time.process_time() - began:5.1f} s"
    )


async def main(rows):
    paths = [f"{number}.png" for number in range(rows)]
    for path in paths:
        Image.frombytes("L", (SIDE, SIDE), random.Random(path).randbytes(SIDE**2)).save(path, compress_level=0)
    with Server().serving() as server:
        server.respond = lambda _: server.requests.clear() or "Read"  # or it would keep every body
        for title, some in (("one row", paths[:1]), ("first", paths), ("rerun", paths)):
            await measure(title, some, server)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 5000))
