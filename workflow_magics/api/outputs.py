"""The files that a run gets when it settles. Both can be made again from its journal."""

import json
from pathlib import Path

from workflow_magics.api.handle import Run
from workflow_magics.records.events import FORMAT
from workflow_magics.records.state import RunState
from workflow_magics.records.store import RunFolder

_RESULT_FIELDS = (
    *("id", "status", "value", "partial", "error", "stopped_by", "budget"),
    *("fresh", "replayed", "failed", "skipped", "peak_concurrency", "elapsed", "tokens", "cost", "saved"),
)


def write(folder: RunFolder, state: RunState) -> None:
    run, spend = Run(folder, state), state.total.spend
    result = {
        "format": FORMAT,
        "meta": state.start.meta,
        **{name: getattr(run, name) for name in _RESULT_FIELDS},
        "tokens_complete": spend.tokens_complete,
        "cost_complete": spend.cost_complete,
    }
    _replace(folder.result, json.dumps(result, indent=2, ensure_ascii=False, default=float) + "\n")
    folder.report.parent.mkdir(exist_ok=True)
    _replace(folder.report, run.report)


def _replace(path: Path, text: str) -> None:
    """A reader sees the whole file or none."""
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, encoding="utf-8", errors="backslashreplace")  # also JSON's escape for a lone surrogate
    draft.replace(path)
