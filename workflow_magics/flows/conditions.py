"""The conditions of `when`, `until` and `eval`. They are parsed before any value is known, so none can be syntax."""

import functools
import operator
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from workflow_magics.flows import placeholders
from workflow_magics.flows.placeholders import PLACEHOLDER, Missing, Values

MAX_NESTING = 32

_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<symbol>\|\||&&|[=!<>]=|[<>!()])
      | (?P<placeholder>{PLACEHOLDER.pattern})
      | (?P<quoted>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019)
      | (?P<word>[^\s|&=!<>(){{}}"'\u201c\u2018]+)
    )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_LITERALS = {"true": True, "false": False, "null": None}
_FALSE_WORDS = ("", "false", "no", "off", "null")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_HINTS = {"=": "==", "&": "&&", "|": "||", "and": "&&", "or": "||"}

Expression = Callable[[Values], Any]


class Malformed(ValueError):
    """Says where a condition stops making sense."""


def holds(condition: str, values: Values) -> bool:
    """Whether the condition is true. A placeholder that has no value counts as null."""
    return _truth(parse(condition)(values))


@functools.lru_cache(maxsize=256)
def parse(condition: str) -> Expression:
    parser = _Parser(_tokens(condition))
    expression = parser.either(depth=0)
    if extra := parser.take():
        raise _unexpected(extra.text)
    return expression


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str


class _Parser:
    def __init__(self, tokens: Iterator[_Token]) -> None:
        self._tokens, self._next = tokens, next(tokens, None)

    def take(self, *symbols: str) -> _Token | None:
        """Takes the next token, if it is one of these. With none named, it takes whatever comes."""
        token = self._next
        if token is None or (symbols and token.text not in symbols):
            return None
        self._next = next(self._tokens, None)
        return token

    def either(self, depth: int) -> Expression:
        return self._joined("||", any, lambda: self._joined("&&", all, lambda: self._negation(depth)))

    def _joined(self, symbol: str, combine: Callable[[Any], bool], part: Callable[[], Expression]) -> Expression:
        parts = [part()]
        while self.take(symbol):
            parts.append(part())
        return parts[0] if len(parts) == 1 else lambda values: combine(_truth(each(values)) for each in parts)

    def _negation(self, depth: int) -> Expression:
        if depth > MAX_NESTING:
            raise Malformed(f"it is nested more than {MAX_NESTING} deep")
        if self.take("!"):
            negated = self._negation(depth + 1)
            return lambda values: not _truth(negated(values))
        left = self._operand(depth)
        if (comparison := self.take(*_COMPARISONS, "contains")) is None:
            return left
        right = self._operand(depth)
        return lambda values: _compare(left(values), comparison.text, right(values))

    def _operand(self, depth: int) -> Expression:
        token = self.take()
        if token is None:
            raise Malformed("it ends where a value should be")
        if token.text == "(":
            inner = self.either(depth + 1)
            if (closing := self.take()) is None:
                raise Malformed("a ( is never closed")
            if closing.text != ")":
                raise _unexpected(closing.text)
            return inner
        if token.kind == "placeholder":
            return functools.partial(_value, tuple(token.text[1:-1].split(".")))
        if token.kind == "quoted":
            text = re.sub(r"\\(.)", r"\1", token.text[1:-1])
            return lambda values: placeholders.fill(text, values, lambda _: None)
        if token.kind == "word":
            return lambda _: _LITERALS.get(token.text, token.text)
        raise Malformed(f"{token.text} stands where a value should be")


def _tokens(condition: str) -> Iterator[_Token]:
    position, end = 0, len(condition.rstrip())
    while position < end:
        if (match := _TOKEN.match(condition, position)) is None:
            stray = condition[position:].lstrip()[0]
            raise Malformed("a quote is never closed") if stray in "\"'\u201c\u2018" else _unexpected(stray)
        token = _Token(str(match.lastgroup), match[0].strip())
        if token.kind == "word" and token.text.startswith(("steps.", "args.")):  # as a word it would always be true
            raise Malformed(f"{token.text} needs braces round it, or quotes if it is text")
        yield token
        position = match.end()


def _unexpected(text: str) -> Malformed:
    hint = f" (write {_HINTS[text]})" if text in _HINTS else ""
    return Malformed(f"{text:.40} is not expected there{hint}")


def _value(path: placeholders.Path, values: Values) -> Any:
    try:
        return placeholders.lookup(path, values)
    except Missing:
        return None


def _number(value: Any) -> Decimal | None:
    text = placeholders.as_text(value).strip()
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _truth(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() not in _FALSE_WORDS and _number(value) != 0
    return bool(value)


def _compare(left: Any, symbol: str, right: Any) -> bool:
    if symbol == "contains":
        return right is not None and placeholders.as_text(right) in placeholders.as_text(left)
    first, second = _number(left), _number(right)
    if first is not None and second is not None:
        return _COMPARISONS[symbol](first, second)
    # As text, "unknown" >= 0.8 would hold, and a gate would open on an answer that gave no score.
    if symbol not in ("==", "!=") and (first is not None or second is not None or left is None or right is None):
        return False
    return _COMPARISONS[symbol](placeholders.as_text(left).strip(), placeholders.as_text(right).strip())
