"""Runs each probe in a new process, in a folder of its own, with no keys and no tracing.

Bytecode is cached, as it is for a package that pip has installed.
"""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, float]

_TURN_SECONDS = 8
_ROOT = Path(__file__).parents[1]
_NOT_INHERITED = re.compile(
    r"(WORKFLOW|OPENAI|LANGCHAIN|LANGSMITH|DBOS|LOGFIRE|OTEL)_|.*_(API_KEY|PROXY)$|PYTHONDONTWRITEBYTECODE",
    re.IGNORECASE,
)


class ProbeFailed(Exception):
    pass


@dataclass
class Bench:
    scratch: Path
    peers: bool
    repeats: int
    shrink: int
    curator_python: str | None = None
    _recorded: dict[tuple[str, int, int], Path] = field(default_factory=dict)

    def size(self, full: int) -> int:
        return max(1, full // self.shrink)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def once(self, probe: str, *arguments: Any, folder: Path | None = None, python: str | None = None) -> Figures:
        print(f"  {probe}", *arguments, file=sys.stderr, flush=True)
        done = subprocess.run(
            [python or sys.executable, "-m", "benchmarks.probes", probe, json.dumps(arguments)],
            cwd=folder or self.folder(),
            env=self._environment(),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ProbeFailed(f"{probe} failed:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def best(self, probe: str, *arguments: Any, folder: Path | None = None) -> Figures:
        """Gives the best of several samples, for a time that stands alone, since a shared machine only adds time."""
        samples = [self.once(probe, *arguments, folder=folder) for _ in range(self.repeats**2)]
        return min(samples, key=lambda each: each.get("ms") or -each["share_of_ideal"])

    def in_turns(self, *probes: Callable[[int], Figures]) -> list[Figures]:
        """Means, for figures that are compared. The probes take turns, so that slow spells fall on all alike.

        Each is given the round. A quick one runs again until its turn is up.
        """
        samples: list[list[Figures]] = [[] for _ in probes]
        for number in range(self.repeats):
            for own, probe in zip(samples, probes, strict=True):
                turn_ends = time.monotonic() + _TURN_SECONDS * (self.repeats > 1)
                own.append(probe(number))
                while time.monotonic() < turn_ends:
                    own.append(probe(number))
        return [{name: statistics.mean(each[name] for each in own) for name in own[0]} for own in samples]

    def fresh(self, system: str, calls: int) -> Callable[[int], Figures]:
        def probe(number: int) -> Figures:
            folder = self._recorded[system, calls, number] = self.folder()
            return self.once(f"{system}.fresh", calls, folder=folder)

        return probe

    def replay(self, system: str, calls: int, *more: Any) -> Callable[[int], Figures]:
        def probe(number: int) -> Figures:
            copy = shutil.copytree(self.records(system, calls, number), self.folder(), dirs_exist_ok=True)
            return self.once(f"{system}.replay", calls, *more, folder=copy)

        return probe

    def records(self, system: str, calls: int, number: int = 0) -> Path:
        """A folder that holds a fresh fan-out of that size. Rows share these."""
        if (system, calls, number) not in self._recorded:
            self.fresh(system, calls)(number)
        return self._recorded[system, calls, number]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
        homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(self.scratch))
        return inherited | homes | {"PYTHONPATH": str(_ROOT), "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}
