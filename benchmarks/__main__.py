"""Measures workflow-magics beside other tools, and prints a Markdown table of figures."""

import argparse
import importlib.metadata
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, ProbeFailed
from benchmarks.rows import ROWS, Line

_PEER_PACKAGES = ("langgraph", "langgraph-checkpoint-sqlite", "dbos")
_ROWS_WITH_PEERS = {"calls", "replay"}
_SMOKE_SHRINK = 100


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these: {', '.join(ROWS)}")
    parser.add_argument("--no-peers", action="store_true", help="leave out LangGraph and DBOS, which take minutes")
    parser.add_argument("--smoke", action="store_true", help="a hundredth of the work, once")
    parser.add_argument("--curator", metavar="PYTHON", help="a Python that has curator, which needs its own packages")
    given = parser.parse_args()
    rows = list(dict.fromkeys(given.rows or ROWS))
    if unknown := [name for name in rows if name not in ROWS]:
        parser.error(f"there is no row {', '.join(unknown)}. Choose from {', '.join(ROWS)}")
    peers = not given.no_peers and not _ROWS_WITH_PEERS.isdisjoint(rows)
    try:
        setting = _setting(peers)
    except importlib.metadata.PackageNotFoundError as missing:
        parser.error(f"{missing.name} is not installed. Install the `bench` extra, or pass --no-peers")

    lines, failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        repeats, shrink = (1, _SMOKE_SHRINK) if given.smoke else (3, 1)
        bench = Bench(Path(scratch), peers, repeats, shrink, given.curator)
        for name in rows:
            try:
                lines.extend(ROWS[name](bench))
            except ProbeFailed as failure:  # the other rows took minutes, and still stand
                print(failure, file=sys.stderr)
                lines.append(Line(name, "Failed"))
                failed = True
    print(_table(lines), setting, sep="\n\n")
    return int(failed)


def _table(lines: list[Line]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [("Measure", "Figure"), ("---", "---"), *lines])


def _setting(peers: bool) -> str:
    packages = ("pydantic-ai-slim", "openai", "aiohttp", *(_PEER_PACKAGES if peers else ()))
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
    return f"{machine}, Python {platform.python_version()}, {versions}."


if __name__ == "__main__":
    sys.exit(main())
