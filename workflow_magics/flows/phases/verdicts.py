"""What a gate's model decided. An answer that does not say is never taken for a pass."""

import re
from dataclasses import dataclass
from typing import Any

from workflow_magics.flows.answers import json_or

_WORDS = {"pass": True, "ok": True, "block": False, "fail": False, "stop": False, "reject": False, "halt": False}
_MARK = r"[\s*_`'\"]{0,9}"  # models like to write **VERDICT:** `PASS`
# "VERDICT: PASS or BLOCK" is a model repeating its instructions.
_VERDICT = re.compile(
    rf"\bVERDICT{_MARK}[:=]{_MARK}([a-z]++)(?!{_MARK}(?:or|/|\|){_MARK}(?:VERDICT|BLOCK))", re.IGNORECASE
)
_SCORE = re.compile(rf"\bSCORE{_MARK}[:=]{_MARK}([0-9]*\.?[0-9]++)(?: ?/ ?([1-9][0-9]*))?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    reason: str = ""


def read_verdict(answer: str) -> Verdict:
    """Reads a gate's verdict. If its JSON and last VERDICT line disagree the block wins, since either may be quoted."""
    fields = _fields(answer)
    said = [fields[name] is True for name in ("pass", "continue") if name in fields]
    words = ([fields["verdict"]] if "verdict" in fields else []) + _VERDICT.findall(answer)[-1:]
    known = [_WORDS.get(str(word).strip().lower()) for word in words]
    if not (said or known) or None in known:
        return Verdict(False, "its answer has no verdict that can be read")
    reason = fields.get("reason")
    return Verdict(all(said + known), reason if isinstance(reason, str) else " ".join(answer.split())[-300:])


def read_score(answer: str) -> float | None:
    """Reads a score from 0 to 1. A bare verdict counts as one end or the other."""
    score = _fields(answer).get("score")
    if score is None and (marked := _SCORE.findall(answer)):
        score = float(marked[-1][0]) / float(marked[-1][1] or 1)
    if score is None and re.fullmatch(r"[0-9]*\.?[0-9]+", answer.strip()):
        score = float(answer)
    if score is None:
        return 1.0 if read_verdict(answer).passed else None
    return float(score) if type(score) in (int, float) and 0 <= score <= 1 else None


def _fields(answer: str) -> dict[str, Any]:
    data = json_or(None, answer)
    return data if isinstance(data, dict) else {}
