"""Runs each probe in a new process, in a folder of its own, with no keys and no tracing.

Bytecode is cached, as it is for a package that pip has installed.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Figures = dict[str, float]

_TURN_SECONDS = 8
_SHORT_TURN_SECONDS = 0.5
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
        with self._started(probe, arguments, folder or self.folder(), python) as process:
            return _figures(probe, process)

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
        return [_means(own) for own in samples]

    def interleaved(self, peer: str, calls: int) -> tuple[Figures, Figures]:
        """Means for our fresh calls and a peer's. Each process is paused in turn, so that short spells fall on both.

        Ours runs again and again for as long as the peer's lasts.
        """
        ours, theirs = [], []
        for number in range(self.repeats):
            with contextlib.closing(self._in_short_turns(peer, calls, number)) as peers_turns:
                result = None
                while result is None:
                    for own in self._in_short_turns("ours", calls, number):
                        result = result or next(peers_turns)
                        ours += [own] if own else []
            theirs.append(result)
        return _means(ours), _means(theirs)

    def fresh(self, system: str, calls: int) -> Callable[[int], Figures]:
        return lambda number: self.once(f"{system}.fresh", calls, folder=self._new_records(system, calls, number))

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

    def _new_records(self, system: str, calls: int, number: int) -> Path:
        folder = self._recorded[system, calls, number] = self.folder()
        return folder

    def _in_short_turns(self, system: str, calls: int, number: int) -> Generator[Figures | None, None, None]:
        """Runs a fresh fan-out one short turn at a time. Yields `None` at each pause, and then its figures."""
        probe = f"{system}.fresh"
        with self._started(probe, (calls,), self._new_records(system, calls, number)) as process:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    yield _figures(probe, process, _SHORT_TURN_SECONDS)
                    return
                process.send_signal(signal.SIGSTOP)
                yield None
                process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def _started(
        self, probe: str, arguments: tuple[Any, ...], folder: Path, python: str | None = None
    ) -> Iterator[subprocess.Popen[str]]:
        print(f"  {probe}", *arguments, file=sys.stderr, flush=True)
        command = [python or sys.executable, "-m", "benchmarks.probes", probe, json.dumps(arguments)]
        with subprocess.Popen(
            command, cwd=folder, env=self._environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()  # if it has not ended, since a paused one never would

    def _environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.match(name)}
        homes = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), str(self.scratch))
        return inherited | homes | {"PYTHONPATH": str(_ROOT), "LANGSMITH_TRACING": "false", "DO_NOT_TRACK": "1"}


def _figures(probe: str, process: subprocess.Popen[str], timeout: float | None = None) -> Figures:
    """Waits for a probe's figures. Raises `TimeoutExpired`, and may then be called again."""
    output, errors = process.communicate(timeout=timeout)
    if process.returncode:
        raise ProbeFailed(f"{probe} failed:\n{errors}")
    return json.loads(output.splitlines()[-1])


def _means(samples: list[Figures]) -> Figures:
    return {name: statistics.mean(each[name] for each in samples) for name in samples[0]}
