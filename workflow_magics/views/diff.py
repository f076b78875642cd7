"""Two runs, side by side."""

import difflib
import re
from dataclasses import dataclass

from workflow_magics.analysis.diff import Change, Diff
from workflow_magics.records.call import Call
from workflow_magics.records.state import RunState
from workflow_magics.spelling import common_length, counted
from workflow_magics.views import templating, text
from workflow_magics.views.explorer import data
from workflow_magics.views.run import budget, summary

MAX_CHANGES = 30
_EXCERPT, _LEAD_IN = 400, 60

Marked = list[tuple[str, bool]]  # stretches of text, and whether the other side lacks each


@dataclass(frozen=True)
class Pair:
    title: str
    note: str
    a: Marked
    b: Marked


def html(diff: Diff, most: int | None = MAX_CHANGES) -> str:
    template = templating.templates().get_template("diff.html.j2")
    pairs = list(map(_pair, diff.changes[:most]))
    return template.render(
        diff=diff, sections=_sections(diff), headline=_headline(diff), pairs=pairs, rest=_rest(diff, most)
    )


def plain(diff: Diff, most: int | None = MAX_CHANGES) -> str:
    rows = [("", "", f"A {diff.a.start.id}", f"B {diff.b.start.id}")]
    rows += [("*" * (a != b), name, a, b) for section in _sections(diff).values() for name, a, b in section]
    lines = [text.aligned(rows), "", _headline(diff)]
    for pair in map(_pair, diff.changes[:most]):
        lines += ["", f"{pair.title} ({pair.note})"]
        sides = {"A": pair.a, "B": pair.b}
        lines += [
            f"  {name}: {text.line(''.join(part for part, _ in side), 500)}" for name, side in sides.items() if side
        ]
    return "\n".join([*lines, "", _rest(diff, most)]).rstrip()


def _sections(diff: Diff) -> dict[str, list[tuple[str, str, str]]]:
    def side_by_side(a: dict[str, str], b: dict[str, str]) -> list[tuple[str, str, str]]:
        return [(name, a[name], b[name]) for name in a]

    return {
        "Totals": side_by_side(_totals(diff.a), _totals(diff.b)),
        "Budget": side_by_side(_budget(diff.a), _budget(diff.b)),
    }


def _totals(state: RunState) -> dict[str, str]:
    total = summary.counts(state.total)
    basis = " (DRY RUN)" if state.start.dry_run else " (SIMULATED)" * state.simulated
    return {
        "name": text.line(state.start.meta["name"], 40),
        "status": f"blocked by {state.stop.axis}" if state.stop and state.status == "blocked" else state.status,
        "models": summary.models(state) + basis,
        **{name: text.count(getattr(total, name)) for name in ("fresh", "replayed", "failed", "skipped", "cancelled")},
        "peak concurrency": text.count(state.peaks.concurrency),
        "wall clock": text.duration(state.t),
        "tokens": total.tokens,
        "cost": total.cost,
        "saved by replay": text.cost(state.saved),
    }


def _budget(state: RunState) -> dict[str, str]:
    axes = {axis.name: axis.applied for axis in budget.axes(state, state.t)}
    return axes | {"admission": state.start.admission or text.NOT_RECORDED}


def _headline(diff: Diff) -> str:
    only_a, only_b = sum(not each.b for each in diff.changes), sum(not each.a for each in diff.changes)
    parts = [f"{len(diff.changes) - only_a - only_b:,} changed", f"{diff.same:,} the same"]
    parts += [f"{number:,} only in {side}" for side, number in (("A", only_a), ("B", only_b)) if number]
    return f"Answers: {', '.join(parts)}."


def _rest(diff: Diff, most: int | None) -> str:
    hidden = len(diff.changes) - len(diff.changes[:most])
    return f"For {counted(hidden, 'more difference')}, add --all." if hidden else ""


def _pair(change: Change) -> Pair:
    call = change.b or change.a
    assert call
    title = text.line(call.label or call.prompt, 70)
    if not (change.a and change.b):
        alone = [(_excerpt(_outcome(call), 0), False)]
        return Pair(title, "only in A", alone, []) if change.a else Pair(title, "only in B", [], alone)
    a, b = _outcome(change.a), _outcome(change.b)
    alike = common_length(a, b)
    start = max(0, alike - _LEAD_IN) if max(len(a), len(b)) > _EXCERPT else 0
    note = f"other {', '.join(change.asked)}" if change.asked else "same request"
    if not change.a.status == change.b.status == "completed":  # a cause has no words in common with an answer
        return Pair(title, note, [(_excerpt(a, 0), False)], [(_excerpt(b, 0), False)])
    return Pair(title, note, *_marked(_excerpt(a, start), _excerpt(b, start)))


def _outcome(call: Call) -> str:
    if call.status == "completed":
        return data.as_text(call.answer)
    return f"[{': '.join(filter(None, (call.status, call.cause, call.detail)))}]"


def _excerpt(whole: str, start: int) -> str:
    """Quotes an answer from just before its first difference, which may be far into a long one."""
    end = start + _EXCERPT
    return (
        "…" * bool(start) + text.printable(whole[start:end].replace("\r\n", "\n").rstrip()) + "…" * (len(whole) > end)
    )


def _marked(a: str, b: str) -> tuple[Marked, Marked]:
    old, new = (re.findall(r"\w+\s*|\W\s*", each) for each in (a, b))
    edits = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return (
        [("".join(old[start:end]), kind != "equal") for kind, start, end, _, _ in edits if end > start],
        [("".join(new[start:end]), kind != "equal") for kind, _, _, start, end in edits if end > start],
    )
