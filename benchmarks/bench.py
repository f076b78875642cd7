"""Runs each probe in a new process, in a folder of its own, with no keys and no tracing."""

import json
import os
import re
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
    _recorded: dict[tuple[str, int], tuple[Figures, list[Path]]] = field(default_factory=dict)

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

    def best(self, probe: str, *arguments: Any, folder: Path | None = None) -> Figures:
        return _best([self.once(probe, *arguments, folder=folder) for _ in range(self.repeats)])

    def fresh(self, system: str, calls: int) -> Figures:
        return self._record(system, calls)[0]

    def replayed(self, system: str, calls: int) -> Figures:
        return _best([self.once(f"{system}.replay", calls, folder=folder) for folder in self.records(system, calls)])

    def records(self, system: str, calls: int) -> list[Path]:
        """Folders that each hold a fresh fan-out of that size."""
        return self._record(system, calls)[1]

    def _record(self, system: str, calls: int) -> tuple[Figures, list[Path]]:
        """Rows share these."""
        if (system, calls) not in self._recorded:
            folders = [self.folder() for _ in range(self.repeats)]
            figures = _best([self.once(f"{system}.fresh", calls, folder=folder) for folder in folders])
            self._recorded[system, calls] = figures, folders
        return self._recorded[system, calls]

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
        homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(self.scratch))
        return inherited | homes | {"PYTHONPATH": str(_ROOT), "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


def _best(samples: list[Figures]) -> Figures:
    """The quickest, for us and for the peers alike: a shared machine only ever adds time."""
    return min(samples, key=lambda each: each.get("cpu_us") or each.get("ms") or -each["share_of_ideal"])
