"""What a gate's model decided. Its last word on it counts, and an answer that does not say is never a pass."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from workflow_magics.answers.json_reader import Unreadable, fragments, parse

_PASSES = ("pass", "passed", "ok")
_BLOCKS = "block|blocked|fail|failed|stop|reject|rejected|halt"
_MENTIONS_READ = 1000
_REACH = 200  # how far from its label a verdict may be, in characters

# Tags, emoji codes, entities and emphasis.
_MARKUP = re.compile(r"</?\w+[^<>\n]{0,80}>|:[a-z_]{1,30}:|&\w{1,8};|[*_`]")
# What sets a label off: "Verdict:", "Verdict (final) -", "Verdict on the patch:", or the end of a heading.
_SEPARATOR = re.compile(
    r"(?: (?:on|for|after) [\w ]{1,40}(?=:))?"
    r"[^\w\n.]*?(?:\([^()\n]*\)[^\w\n.]*?)?(?:[:=>|\uff1a\u2013\u2014\n]| - )"
)
_LINK = re.compile(r"[^\w\n.]*(?:is\b)?", re.IGNORECASE)
# These two end where the label begins: 'it says "' and "I cannot give ".
_QUOTED = re.compile(r"""\w(?<! is),? ["'“`]\Z""")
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
# A line such as "**BLOCK**" or "Decision: BLOCK".
_BARE_BLOCK = re.compile(r"^[^\w\n]*+(?:\w[\w ]{0,30}+[^\w\n:]*+:[^\w\n]*+)?BLOCK(?:ED)?[^\w\n]*+$", re.MULTILINE)
# "0.8", "80%" or "8 out of 10".
_FIGURE = re.compile(
    r"[^\w.\-\u2212]*(?:-\s+)?(\d*[.,]?\d+)(?![\w-])(?:\s*(%)|\s*(?:/|out of)\s*([1-9]\d*(?:\.\d+)?))?", re.ASCII
)


@dataclass(frozen=True, slots=True)
class Verdict:
    passed: bool
    reason: str = ""


@dataclass(frozen=True, slots=True)
class _Mention:
    """One use of the word "verdict" or "score". It is a label if a colon or the like sets it off."""

    start: int
    before: str
    after: str
    is_label: bool


def read_verdict(answer: str) -> Verdict:
    """Reads a gate's verdict. If its JSON and last VERDICT line disagree the block wins, since either may be quoted."""
    fields = _last_object(answer, ("pass", "continue", "verdict"))
    said: list[bool | None] = [fields[name] is True for name in ("pass", "continue") if name in fields]
    if "verdict" in fields:
        said.append(_passes(str(fields["verdict"])))
    for mention in _mentions(answer, "verdict"):
        passes = _passes(mention.after)
        if passes is False or ((passes or mention.is_label) and not _QUOTED.search(mention.before)):
            said.append(passes and not _DENIED.search(mention.before) and not _BARE_BLOCK.search(answer, mention.start))
            break
    if not said or None in said:
        return Verdict(False, "its answer has no verdict that can be read")
    reason = fields.get("reason")
    return Verdict(all(said), reason if isinstance(reason, str) else " ".join(answer.split())[-300:])


def read_score(answer: str) -> float | None:
    """Reads a score from 0 to 1: the lower of its JSON's and its last SCORE line's. A bare pass counts as 1."""
    fields = _last_object(answer, ("score",))
    scores = [fields["score"]] if "score" in fields else []
    stated = (each for each in _mentions(answer, "score") if each.is_label and not _QUOTED.search(each.before))
    if last := next(stated, None):
        scores.append(_figure(last.after))
    if not scores and re.fullmatch(r"\d*+\.?\d*+", answer.strip()):
        scores.append(_figure(answer.strip()[:_REACH]))
    if not scores:
        return 1.0 if read_verdict(answer).passed else None
    return float(min(scores)) if all(type(each) in (int, float) and 0 <= each <= 1 for each in scores) else None


def _mentions(answer: str, word: str) -> Iterator[_Mention]:
    """Yields the word's mentions, last first."""
    found = deque(re.finditer(rf"(?<![a-z/]){word}(?!_?[a-z])", answer, re.IGNORECASE), _MENTIONS_READ)
    for start, end in (match.span() for match in reversed(found)):
        text = _MARKUP.sub("", answer[end : end + _REACH])
        separator = _SEPARATOR.match(text)
        after = text[separator.end() :] if separator else _LINK.sub("", text, 1).partition(".")[0]
        yield _Mention(start, answer[max(0, start - _REACH) : start], after, bool(separator))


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
