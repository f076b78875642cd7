"""Runs each probe in a new process, in a folder of its own, with no keys and no tracing."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, float]

_ROOT = Path(__file__).parents[1]
_NOT_INHERITED = re.compile(
    r"(WORKFLOW|OPENAI|LANGCHAIN|LANGSMITH|DBOS|LOGFIRE|OTEL)_|.*_(API_KEY|PROXY)$", re.IGNORECASE
)


class ProbeFailed(Exception):
    pass


@dataclass
class Bench:
    scratch: Path
    peers: bool
    repeats: int
    shrink: int
    _recorded: dict[tuple[str, int], tuple[Figures, Path]] = field(default_factory=dict)

    def size(self, full: int) -> int:
        return max(1, full // self.shrink)

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def once(self, probe: str, *arguments: Any, folder: Path | None = None) -> Figures:
        print(f"  {probe}", *arguments, file=sys.stderr, flush=True)
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.probes", probe, json.dumps(arguments)],
            cwd=folder or self.folder(),
            env=self._environment(),
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise ProbeFailed(f"{probe} failed:\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    def median(self, probe: str, *arguments: Any, folder: Path | None = None) -> Figures:
        return _median([self.once(probe, *arguments, folder=folder) for _ in range(self.repeats)])

    def fresh(self, system: str, calls: int) -> Figures:
        return self._record(system, calls)[0]

    def records(self, system: str, calls: int) -> Path:
        """The folder that holds a fresh fan-out of that size."""
        return self._record(system, calls)[1]

    def _record(self, system: str, calls: int) -> tuple[Figures, Path]:
        """Rows share these. A peer takes up to a minute, so it runs once."""
        if (system, calls) not in self._recorded:
            folders = [self.folder() for _ in range(self.repeats if system == "ours" else 1)]
            figures = _median([self.once(f"{system}.fresh", calls, folder=folder) for folder in folders])
            self._recorded[system, calls] = figures, folders[0]
        return self._recorded[system, calls]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
        homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(self.scratch))
        return inherited | homes | {"PYTHONPATH": str(_ROOT), "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


def _median(samples: list[Figures]) -> Figures:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}
