"""What a gate's model decided. Its last word on it counts, and an answer that does not say is never a pass."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workflow_magics.providers.json_reader import Unreadable, fragments, parse

_PASSES = ("pass", "passed", "ok")
_BLOCKS = "block|blocked|fail|failed|stop|reject|rejected|halt"
_MENTIONS_READ = 1000
_REACH = 200  # how far from its label a verdict may be, in characters

_MARKUP = re.compile(r"</?\w+[^<>\n]{0,80}>|:[a-z_]{1,30}:|&\w{1,8};|[*_`]")
_SEPARATOR = re.compile(r"[^\w\n.]*?(?:\([^()\n]*\)[^\w\n.]*?)?(?:[:=>|\uff1a\u2013\u2014\n]| - )")
_LINK = re.compile(r"[^\w\n.]*(?:is\b)?", re.IGNORECASE)
_QUOTED = re.compile(r"""\w,? ["'“`]\Z""")
_DENIED = re.compile(r"""(?:\bnot|cannot|n['\u2019]t|\bnever)\b[\w '"“*`]*\Z""", re.IGNORECASE)
_WORD = re.compile(r"\W*(\w+)(.*)")
# What keeps the word "pass" from being one outright.
_HEDGE = re.compile(
    rf"""\s*[?~]                                        # PASS?  ~~PASS~~
       | \s+ (?!(?:with|because|since|as)\b) [a-z]      # PASS or BLOCK  Pass rate: 40%
       | \s*[,(]\s* (?:if|unless|once|pending|provided|so)\b
       | \s* (?:[/|→]|[-=]>) \W* (?:verdict|{_BLOCKS})\b""",
    re.IGNORECASE | re.VERBOSE,
)
_BARE_BLOCK = re.compile(r"^[^\w\n]*+(?:\w[\w ]{0,30}+[^\w\n:]*+:[^\w\n]*+)?BLOCK(?:ED)?[^\w\n]*+$", re.MULTILINE)
_FIGURE = re.compile(
    r"[^\w.\-\u2212]*(?:-\s+)?(\d*[.,]?\d+)(?![\w-])(?:\s*(%)|\s*(?:/|out of)\s*([1-9]\d*(?:\.\d+)?))?", re.ASCII
)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    reason: str = ""


def read_verdict(answer: str) -> Verdict:
    """Reads a gate's verdict. If its JSON and last VERDICT line disagree the block wins, since either may be quoted."""
    fields = _last_object(answer, ("pass", "continue", "verdict"))
    said: list[bool | None] = [fields[name] is True for name in ("pass", "continue") if name in fields]
    if "verdict" in fields:
        said.append(_passes(str(fields["verdict"])))
    for start, text, labelled in _statements(answer, "verdict"):
        passes = _passes(text)
        if labelled or passes is not None:  # "the verdict rests on…" states none
            denied = _DENIED.search(answer, max(0, start - _REACH), start)
            said.append(passes and not denied and not _BARE_BLOCK.search(answer, start))
            break
    if not said or None in said:
        return Verdict(False, "its answer has no verdict that can be read")
    reason = fields.get("reason")
    return Verdict(all(said), reason if isinstance(reason, str) else " ".join(answer.split())[-300:])


def read_score(answer: str) -> float | None:
    """Reads a score from 0 to 1: the lower of its JSON's and its last SCORE line's. A bare pass counts as 1."""
    fields = _last_object(answer, ("score",))
    scores = [fields["score"]] if "score" in fields else []
    if last := next((text for _, text, labelled in _statements(answer, "score") if labelled), None):
        scores.append(_figure(last))
    if not scores and re.fullmatch(r"\d*+\.?\d*+", answer.strip()):
        scores.append(_figure(answer.strip()[:_REACH]))
    if not scores:
        return 1.0 if read_verdict(answer).passed else None
    return float(min(scores)) if all(type(each) in (int, float) and 0 <= each <= 1 for each in scores) else None


def _statements(answer: str, label: str) -> Iterator[tuple[int, str, bool]]:
    """Yields each mention of the label that is not a quotation, last first.

    Each is its place, the text that follows, and whether a colon or the like sets that off.
    """
    mentions = deque(re.finditer(rf"(?<![a-z/]){label}(?!_?[a-z])", answer, re.IGNORECASE), _MENTIONS_READ)
    for mention in reversed(mentions):
        start, end = mention.span()
        if _QUOTED.search(answer, max(0, start - 4), start):
            continue
        text = _MARKUP.sub("", answer[end : end + _REACH])
        separator = _SEPARATOR.match(text)
        yield start, text[separator.end() :] if separator else _LINK.sub("", text, 1).partition(".")[0], bool(separator)


def _passes(text: str) -> bool | None:
    """Says whether text opens with a pass or with a block, or gives `None` if it does neither outright."""
    if not (said := _WORD.match(text[:_REACH])):
        return None
    if said[1].lower() in _PASSES:
        return not _HEDGE.match(said[2])
    return False if re.search(rf"\b(?:{_BLOCKS})\b", said[0], re.IGNORECASE) else None


def _figure(text: str) -> float | None:
    if not (figure := _FIGURE.match(text)):
        return None
    return float(figure[1].replace(",", ".")) / (100 if figure[2] else float(figure[3] or 1))


def _last_object(answer: str, names: tuple[str, ...]) -> dict[str, Any]:
    """Gives the last JSON object that has one of these fields. If that one is broken, they all read as `None`."""
    field = re.compile(rf"""\b(?:{"|".join(names)})["'”]?\s*+:""")
    try:
        values = map(parse, filter(field.search, reversed(fragments(answer))))
        return next((data for data in values if isinstance(data, dict) and data.keys() & names), {})
    except Unreadable:
        return dict.fromkeys(names)
