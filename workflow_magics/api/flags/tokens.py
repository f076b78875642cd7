"""Splits what was typed into flags and words. Unlike a shell it takes bare JSON and keeps backslashes."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workflow_magics.api import options
from workflow_magics.errors import Refused

# Word processors and chat apps turn `--` into a dash, and straight quotes into curly ones.
_FLAG = re.compile(r"(--?|[\u2013\u2014])[A-Za-z][\w-]*(?P<equals>=?)")
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\"|[^"])*)"|\u201c([^\u201d]*)\u201d|\u2018([^\u2019]*)\u2019""")
_BRACKET_OR_STRING = re.compile(r"""[][{}]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_VARIABLE = re.compile(r"\$([^\W\d]\w*)|\{([^\W\d]\w*)\}")


class Written(NamedTuple):
    """A flag and the words up to the next one, as typed at `line[start:end]`. Words before any flag have no name."""

    name: str
    words: list[Any]
    start: int = 0
    end: int = 0
    equals: bool = False  # whether its first word is joined to it, as in `--turns=2`


def of_line(line: str) -> Iterator[Written]:
    """Splits a magic's line, as far as any comment. Words keep their quotes."""
    rest = line.lstrip()
    each = Written("", [], len(line) - len(rest))
    while rest and not _is_comment(rest, after=each):
        here = len(line) - len(rest)
        if match := _FLAG.match(rest):
            if each.name or each.words:
                yield each
            each = _begun(match, here)
        else:
            each.words.append(_word(rest))
            each = each._replace(end=here + len(each.words[-1]))
        rest = line[each.end :].lstrip()
    if each.name or each.words:
        yield each


def of_shell(words: Sequence[Any]) -> list[Written]:
    """Groups words that a shell has already split and unquoted."""
    found = [Written("", [])]
    for word in words:
        match = _FLAG.match(word) if isinstance(word, str) else None
        if match and match["equals"]:
            found.append(_begun(match)._replace(words=[word[match.end() :]]))
        elif match and match[0] == word:
            found.append(_begun(match))
        else:
            found[-1].words.append(word)
    return found


def continued(line: str, body: str) -> tuple[str, str, list[str]]:
    """Joins flags that a backslash continues. Gives the whole line, the rest of the body, and the lines moved."""
    moved = []
    while line.rstrip().endswith("\\") and body:
        more, _, body = body.partition("\n")
        line = f"{line.rstrip()[:-1]} {more}"
        moved.append(more)
    return line, body, moved


def variable_name(word: str) -> str | None:
    """Gives the variable that a word names, if it is exactly `$name` or `{name}`, outside single quotes."""
    variable = None if word.startswith("'") else _VARIABLE.fullmatch(unquoted(word))
    return (variable[1] or variable[2]) if variable else None


def unquoted(word: str) -> str:
    if not (quoted := _QUOTED.fullmatch(word)):
        return word
    text = next(part for part in quoted.groups() if part is not None)
    return text.replace('\\"', '"') if word[0] == '"' else text


def _begun(flag: re.Match[str], start: int = 0) -> Written:
    name = re.sub("^[\u2013\u2014]", "--", flag[0]).removesuffix("=")
    return Written(name, [], start, start + flag.end(), bool(flag["equals"]))


def _is_comment(text: str, after: Written) -> bool:
    """Whether the text is a comment. A `#` may also begin a value that a flag still needs, as in `--name #1`."""
    if not text.startswith("#"):
        return False
    if re.match(r"#(\s|$)", text) or after.words or not after.name:
        return True
    option = options.canonical(after.name)
    return option is not None and not options.value_name(option)


def _word(text: str) -> str:
    if text[0] in "'\"\u201c\u2018":
        if not (quoted := _QUOTED.match(text)):
            raise Refused(f"The quote that opens {text:.30} is never closed.")
        return quoted[0]
    end = depth = 0
    if text[0] in "[{":
        for part in _BRACKET_OR_STRING.finditer(text):
            depth += (part[0] in "[{") - (part[0] in "]}")
            if not depth:
                end = part.end()
                break
        else:
            raise Refused(f"The bracket that opens {text:.30} is never closed.")
    return text[:end] + re.split(r"\s", text[end:], maxsplit=1)[0]
