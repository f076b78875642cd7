"""Each axis of a run's budget: what applied, beside what was used."""

from dataclasses import dataclass

from workflow_magics.records.state import RunState
from workflow_magics.views import text


@dataclass(frozen=True)
class Axis:
    name: str
    applied: str
    used: str
    measure: str
    share: float | None  # of the limit; `None` if there is no limit
    stopped: bool


def axes(state: RunState, now: float) -> list[Axis]:
    peaks, spend = state.peaks, state.total.spend
    ages = [now - span.start for span in state.running.values()]
    longest = max([*ages, peaks.seconds or 0]) if state.spans else None
    live = state.status == "running"
    width = len(state.running) if live else peaks.concurrency
    used: dict[str, tuple[float | None, str, str]] = {
        "concurrency": (width, text.count(width), "running now" if live else "peak concurrency"),
        "totalAgents": (state.total.fresh, text.count(state.total.fresh), "fresh children"),
        "runtimeMs": (now * 1000, text.duration(now), "wall clock"),
        "timeoutMs": (longest and longest * 1000, text.duration(longest), "longest fresh child"),
        "toolCalls": (peaks.tool_calls, text.count(peaks.tool_calls), "most in one child"),
        "turns": (peaks.turns, text.count(peaks.turns), "most in one child"),
        "maxUSD": (None, text.cost(spend), "cost"),
        "maxTokens": (None, text.tokens(spend), "tokens"),
    }
    rows = []
    for name, (amount, shown, measure) in used.items():
        cap = state.start.budget.get(name, text.NOT_RECORDED)
        if isinstance(cap, str):
            rows.append(Axis(name, cap, shown, measure, None, stopped=False))
        else:
            applied = text.limit(int(cap)) if name.endswith("Ms") else text.count(int(cap))
            share = min(1.0, (amount or 0) / cap)
            rows.append(Axis(name, applied, shown, measure, share, name in state.stopping_axes))
    return rows


def raises(state: RunState) -> list[str]:
    return [
        f"{axis} raised from {old:,} to {requested:,}" + (f", in {calls:,} calls" if calls > 1 else "")
        for (axis, old, requested), calls in state.raises.items()
    ]
