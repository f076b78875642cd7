"""Measures workflow-magics beside other tools, and prints a Markdown table of figures."""

import argparse
import importlib.metadata
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.bench import Bench, ProbeFailed
from benchmarks.rows import HTTP, ROWS, Line, Row

_SMOKE_SHRINK = 100


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    choices = f"{', '.join(ROWS)}, or http for all those through HTTP"
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"only these: {choices}")
    parser.add_argument("--once", action="store_true", help="one sample of each figure, which is quicker and rougher")
    parser.add_argument("--smoke", action="store_true", help="a hundredth of the work, once")
    parser.add_argument("--curator", metavar="PYTHON", help="a Python that has curator, which needs its own packages")
    parser.add_argument(
        "--profile",
        metavar="FOLDER",
        type=_folder,
        help="run only our side of a row through HTTP, and write ROW.prof here",
    )
    given = parser.parse_args()
    rows: dict[str, Row] = {}
    for name in given.rows or ROWS:
        if name == "http":
            rows |= HTTP
        elif name in ROWS:
            rows[name] = ROWS[name]
        else:
            parser.error(f"there is no row {name}. Choose from {choices}")
    if given.profile and not rows.keys() <= HTTP.keys():
        parser.error("--profile takes only rows through HTTP")

    lines, failed = [], False
    with tempfile.TemporaryDirectory() as scratch:
        repeats = 1 if given.once or given.smoke else 3
        shrink = _SMOKE_SHRINK if given.smoke else 1
        bench = Bench(Path(scratch), repeats, shrink, given.curator, given.profile)
        for name, row in rows.items():
            try:
                lines.extend(row(bench))
            except ProbeFailed as failure:  # the other rows took minutes, and still stand
                print(failure, file=sys.stderr)
                lines.append(Line(name, "Failed"))
                failed = True
    print(_table(lines), _setting(), sep="\n\n")
    return int(failed)


def _folder(name: str) -> Path:
    folder = Path(name).resolve()  # since each probe runs in a folder of its own
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _table(lines: list[Line]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [("Measure", "Figure"), ("---", "---"), *lines])


def _setting() -> str:
    packages = ("pydantic-ai-slim", "openai", "anthropic", "aiohttp")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs"
    return f"{machine}, Python {platform.python_version()}, {versions}."


if __name__ == "__main__":
    sys.exit(main())
