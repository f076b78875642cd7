"""What a run's answers took when they were fresh, by model, phase or tag."""

import math
import reprlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from workflow_magics.budget.usage import Usage
from workflow_magics.errors import Refused
from workflow_magics.records.call import Call
from workflow_magics.records.state import RunState
from workflow_magics.spelling import did_you_mean
from workflow_magics.views.frames import frame_of

if TYPE_CHECKING:
    import pandas

_BUILT_IN = ("model", "phase")
_COLUMNS = {
    **dict.fromkeys(("calls", "failures"), "int64"),
    **dict.fromkeys(("input_tokens", "output_tokens", "cached_tokens", "tokens"), "Int64"),
    **dict.fromkeys(("cost", "latency", "latency_p95"), "float64"),
}


def table(state: RunState, by: str | Sequence[str]) -> "pandas.DataFrame":
    """Makes a DataFrame with a row for each value of `by`, in order. Calls that have no such value share a row."""
    names = [by] if isinstance(by, str) else list(by) if isinstance(by, list | tuple) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise Refused(f'usage() takes by="model", "phase", a tag\'s name, or a list of them (got {reprlib.repr(by)}).')
    rows: dict[tuple[Any, ...], list[Call]] = defaultdict(list)
    known = dict.fromkeys(_BUILT_IN)
    for call in (part for each in state.calls for part in (each.by_model if "model" in names else (each,))):
        values = {"model": call.model, "phase": call.phase} | call.tags
        known |= values
        rows[tuple(map(values.get, names))].append(call)
    if rows and (unknown := [name for name in names if name not in known]):
        hint = did_you_mean(unknown[0], known) or f" It can go by {', '.join(known)}."
        raise Refused(f"No call of this run has a tag {unknown[0]!r}.{hint}")
    keys = sorted(rows, key=lambda key: [(value is None, isinstance(value, str), value) for value in key])
    figures = [_figures(rows[key], state) for key in keys]
    columns = {name: ([row[at] for row in figures], kind) for at, (name, kind) in enumerate(_COLUMNS.items())}
    frame = frame_of("Run.usage()", columns)
    labels = frame_of("Run.usage()", {name: ([key[at] for key in keys], "object") for at, name in enumerate(names)})
    return frame.set_axis(labels.set_index(list(labels.columns)).index)


def _figures(calls: list[Call], state: RunState) -> tuple[Any, ...]:
    """Gives a row's figures. The made-up ones of `sim` count only if it has no real ones."""
    measured = [call for call in calls if not state.setups[call.queued.setup].simulated] or calls
    asked = [call for call in measured if call.exchanges or call.replayed or call.resumed or call.fell_back_from]
    used = Usage.total([call.answer_usage for call in asked])
    answered = [call for call in measured if call.status == "completed"]
    latencies = sorted(call.seconds for call in answered if call.replayed or not state.start.dry_run)
    mean = round(math.fsum(latencies) / len(latencies), 6) if latencies else None
    slow = latencies[math.ceil(0.95 * len(latencies)) - 1] if latencies else None
    tokens = used.input_tokens, used.output_tokens, used.cached_tokens, used.tokens
    return len(calls), sum(call.status == "failed" for call in calls), *tokens, used.cost, mean, slow
