"""A flow's JSON as people write it: with comments, trailing commas, a code fence or a word processor's quotes."""

import json
import re
from collections import Counter
from typing import Any

from workflow_magics.errors import Refused
from workflow_magics.json_data import NotJson, to_json

MAX_CHARACTERS = 2_000_000
EXAMPLE = '{"name": "hello", "phases": [{"id": "greet", "task": "Say hello"}]}'

# An unclosed string or comment matches to the end, so that no text is scanned twice.
_STRING = r'(?P<string>"(?:[^"\\]|\\.)*+"?)'
_LOOSE = re.compile(
    rf"{_STRING}|[\u201c\u201d](?P<curly>[^\u201c\u201d]*+)[\u201c\u201d]"
    r"|//[^\n]*|/\*.*?(?:\*/|\Z)|```(?:json)?|[\u00a0\u200b\u202f\ufeff]",
    re.DOTALL,
)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])", re.DOTALL)


def read(source: Any, lines_above: int = 0) -> Any:
    """Reads a flow, from text or a dict, as JSON data. `lines_above` are those of its cell, such as the magic's."""
    try:
        return to_json(_parsed(source, lines_above) if isinstance(source, str) else source, "$")
    except NotJson as error:
        raise Refused(f"The flow is not JSON: {error}") from None


def as_text(source: Any) -> str:
    """Gives a flow as the text that its run keeps."""
    return source if isinstance(source, str) else json.dumps(read(source), indent=2, ensure_ascii=False) + "\n"


def _parsed(text: str, lines_above: int) -> Any:
    if len(text) > MAX_CHARACTERS:
        raise Refused(f"The flow has more than {MAX_CHARACTERS:,} characters. Pass long texts as args or context.")
    text = re.sub(r"\r\n?", "\n", text)
    strict = _TRAILING_COMMA.sub(lambda match: match["string"] or " ", _LOOSE.sub(_tightened, text))
    if not strict.strip():
        raise Refused(f"The flow is empty. Try: {EXAMPLE}")
    try:
        return json.loads(strict, strict=False, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1][max(0, error.colno - 80) : error.colno + 80].strip()
        raise Refused(
            f"The flow is not valid JSON: {error.msg.removesuffix(' at')} on line {error.lineno + lines_above}, "
            f"column {error.colno}\n    {line}"
        ) from None
    except (RecursionError, ValueError):
        raise Refused("The flow is not valid JSON: it is nested too deeply, or a number is too long.") from None


def _tightened(match: re.Match[str]) -> str:
    """Straightens quotes or blanks what is not JSON. Every line stays where it was, for the sake of error messages."""
    if match["curly"] is not None:
        return '"' + re.sub(r'(\\.)|"', lambda inner: inner[1] or '\\"', match["curly"]) + '"'
    return match["string"] or re.sub(r"[^\n]", " ", match[0])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(merged := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise Refused(f"The flow gives {json.dumps(key):.60} twice in one object. Keep one.")
    return merged
