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
Probe = Callable[[], Figures]

_TURN_SECONDS = 8
_ROOT = Path(__file__).parents[1]
_NOT_INHERITED = re.compile(
    r"(WORKFLOW|OPENAI|ANTHROPIC|LOGFIRE|OTEL)_|.*_(API_KEY|PROXY)$|PYTHONDONTWRITEBYTECODE",
    re.IGNORECASE,
)


class ProbeFailed(Exception):
    pass


@dataclass
class Bench:
    scratch: Path
    repeats: int
    shrink: int
    curator_python: str | None = None
    profiles: Path | None = None  # a folder for the profiles of our rows through HTTP
    _recorded: dict[int, Path] = field(default_factory=dict)

    def size(self, full: int) -> int:
        return max(1, full // self.shrink)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def once(self, probe: str, *arguments: Any, folder: Path | None = None, python: str | None = None) -> Figures:
        print(f"  {probe}", *arguments, file=sys.stderr, flush=True)
        command = [python or sys.executable, "-m", "benchmarks.probes", probe, json.dumps(arguments)]
        folder = folder or self.folder()
        done = subprocess.run(command, cwd=folder, env=self._environment(), capture_output=True, text=True)
        if done.returncode:
            raise ProbeFailed(f"{probe} failed:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def best(self, probe: str, *arguments: Any, folder: Path | None = None) -> Figures:
        """Gives the best of several samples, for a time that stands alone, since a shared machine only adds time."""
        samples = [self.once(probe, *arguments, folder=folder) for _ in range(self.repeats**2)]
        return min(samples, key=lambda each: each.get("ms") or -each["share_of_ideal"])

    def in_turns(self, *probes: Probe) -> list[Figures]:
        """Means, for figures that are compared. The probes take turns, so that slow spells fall on all alike.

        A quick one runs again until its turn is up.
        """
        samples: list[list[Figures]] = [[] for _ in probes]
        for _ in range(self.repeats):
            for own, probe in zip(samples, probes, strict=True):
                turn_ends = time.monotonic() + _TURN_SECONDS * (self.repeats > 1)
                own.append(probe())
                while time.monotonic() < turn_ends:
                    own.append(probe())
        return [_means(own) for own in samples]

    def replay(self, calls: int, edits: int = 0) -> Figures:
        copy = shutil.copytree(self.records(calls), self.folder(), dirs_exist_ok=True)
        return self.once("ours.replay", calls, edits, folder=copy)

    def records(self, calls: int) -> Path:
        """A folder that holds a fresh fan-out of that size. Rows share these."""
        if calls not in self._recorded:
            folder = self.folder()
            self.once("ours.fresh", calls, folder=folder)
            self._recorded[calls] = folder
        return self._recorded[calls]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
        homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(self.scratch))
        return inherited | homes | {"PYTHONPATH": str(_ROOT), "DO_NOT_TRACK": "1"}


def _means(samples: list[Figures]) -> Figures:
    return {name: statistics.mean(each[name] for each in samples) for name in samples[0]}
