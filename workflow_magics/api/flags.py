"""A line of flags as options. Unlike a shell it takes bare JSON, keeps backslashes and expands whole values only."""

import ast
import functools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workflow_magics.api import options
from workflow_magics.api.options import Options
from workflow_magics.errors import Refused
from workflow_magics.json_data import MAX_DEPTH
from workflow_magics.spelling import did_you_mean

# Word processors and chat apps turn `--` into a dash, and straight quotes into curly ones.
_FLAG = re.compile(r"(--?|[\u2013\u2014])[A-Za-z][\w-]*=?")
_QUOTED = re.compile(r"""'([^']*)'|"((?:\\"|[^"])*)"|\u201c([^\u201d]*)\u201d|\u2018([^\u2019]*)\u2019""")
_BRACKET_OR_STRING = re.compile(r"""[][{}]|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_VARIABLE = re.compile(r"\$([^\W\d]\w*)|\{([^\W\d]\w*)\}")


def flag(option: str) -> str:
    return "-o" if option == "output" else "--" + option.replace("_", "-")


def all_flags() -> list[str]:
    return [flag(name) for name in (*Options.model_fields, *options.ALIASES)]


class Written(NamedTuple):
    """A flag and the words that follow it, as typed at `line[start:end]`. Stray words have no name."""

    name: str
    words: list[str]
    start: int
    end: int


def parse(line: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """Gives the line's options, validated. It refuses with every problem at once."""
    return parse_with(line, variables, ())[0]


def parse_with(
    line: str, variables: Mapping[str, Any], own: Collection[str]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """Gives the line's options, and the values of a magic's `own` flags, which take a model and may be repeated."""
    found: dict[str, list[Any]] = {name: [] for name in own}
    problems: list[str] = []
    others = []
    for name, typed, _, _ in written(line):
        if name not in own:
            others.append((name, typed))
            continue
        try:
            found[name].append(_value(name, "M", typed, variables))
        except ValueError as error:
            problems.append(f"{name} {error}.")
    return _options(others, functools.partial(_value, variables=variables), problems, own), found


def from_words(split: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Gives the options among words that a shell has split and unquoted, and the words that belong to no flag."""
    named, others = _named(split)
    return _options(named, _split_value, [], ()), others


def unchecked(split: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Does as `from_words`, but by each flag's own name, for a command that checks the values itself."""
    named, others = _named(split)
    given: dict[str, Any] = {}
    for name, typed in named:
        if name in given:
            raise Refused(f"{name} is given twice. Keep one.")
        try:
            given[name] = _split_value(name, options.value_name(option_named(name) or "name"), typed)
        except ValueError as error:
            raise Refused(f"{name} {error}.") from None
    return given, others


def _named(split: Sequence[Any]) -> tuple[list[tuple[str, list[Any]]], list[Any]]:
    named: list[tuple[str, list[Any]]] = []
    others: list[Any] = []
    awaited = False
    for word in split:
        if match := isinstance(word, str) and re.match(rf"{_FLAG.pattern}(?:$|(?<==))", word):
            name, joined = _dashed(match[0]), match[0].endswith("=")
            named.append((name, [word[match.end() :]] * joined))
            awaited = not joined and _takes_value(name)
        else:
            (named[-1][1] if awaited else others).append(word)
            awaited = False
    return named, others


def words(line: str, variables: Mapping[str, Any]) -> list[Any]:
    """Splits a command's line as a shell would. A word that is exactly `$name` or `{name}` becomes that object."""
    split: list[Any] = []
    for name, typed, _, _ in written(line):
        try:
            split += [name] * bool(name) + [_value(name, "TEXT", [word], variables) for word in typed]
        except ValueError as error:
            raise Refused(f"{name or 'The command'} {error}.") from None
    return split


def continued(line: str, body: str) -> tuple[str, str, list[str]]:
    """Joins flags that a backslash continues. Gives the whole line, the rest of the body, and the lines moved."""
    moved = []
    while line.rstrip().endswith("\\") and body:
        more, _, body = body.partition("\n")
        line = f"{line.rstrip()[:-1]} {more}"
        moved.append(more)
    return line, body, moved


def written(line: str) -> Iterator[Written]:
    name, typed, rest = "", list[str](), line.lstrip()
    start = end = len(line) - len(rest)
    while rest and not re.match(r"#(\s|$)", rest):
        here = len(line) - len(rest)
        if match := _FLAG.match(rest):
            if name or typed:
                yield Written(name, typed, start, end)
            name, typed, start, end = _dashed(match[0]), [], here, here + match.end()
        elif rest.startswith("#") and (typed or not name or not _takes_value(name)):
            break
        else:
            typed.append(_word(rest))
            end = here + len(typed[-1])
        rest = line[end:].lstrip()
    if name or typed:
        yield Written(name, typed, start, end)


def is_variable(word: str) -> bool:
    return variable_name(word) is not None


def variable_name(word: str) -> str | None:
    variable = None if word.startswith("'") else _VARIABLE.fullmatch(_unquoted(word))
    return (variable[1] or variable[2]) if variable else None


def option_named(name: str) -> str | None:
    return "output" if name == "-o" else options.canonical(name)


def _options(
    named: Iterable[tuple[str, list[Any]]],
    value: Callable[[str, str, list[Any]], Any],
    problems: list[str],
    own: Collection[str],
) -> dict[str, Any]:
    given: dict[str, Any] = {}
    seen: set[str] = set()
    for name, typed in named:
        option = option_named(name)
        if option is None:
            problems.append(options.unknown(name, [*all_flags(), *own]) if name else _stray(typed))
        elif option in seen:
            problems.append(f"{flag(option)} is given twice. Keep one.")
        else:
            seen.add(option)
            try:
                given[option] = value(flag(option), options.value_name(option), typed)
            except ValueError as error:
                problems.append(f"{flag(option)} {error}.")
    return options.checked(given, flag, problems)


def _stray(typed: list[str]) -> str:
    hint = did_you_mean(typed[0].partition("=")[0], all_flags()) or " The script starts on the next line."
    return f"{typed[0]:.40} is not a flag.{hint}"


def _dashed(name: str) -> str:
    return re.sub("^[\u2013\u2014]", "--", name).removesuffix("=")


def _takes_value(name: str) -> bool:
    option = option_named(name)
    return option is None or bool(options.value_name(option))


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


def _unquoted(word: str) -> str:
    if not (quoted := _QUOTED.fullmatch(word)):
        return word
    text = next(part for part in quoted.groups() if part is not None)
    return text.replace('\\"', '"') if word[0] == '"' else text


def _value(name: str, expected: str, typed: list[str], variables: Mapping[str, Any]) -> Any:
    if not expected or not typed:
        return _split_value(name, expected, typed)
    if len(typed) > 1 and not (expected == "T" and len(typed) == 2):  # "30 s"
        raise ValueError(f"takes one value (got {' '.join(typed):.60}). Put quotes around text with spaces")
    word = " ".join(typed)
    if variable := variable_name(word):
        if variable not in variables:
            raise ValueError(f"names the variable {variable}, which is not defined. Run the cell that sets it")
        return variables[variable]
    text = _unquoted(word)
    return _json(text, quoted=text != word) if expected == "JSON" else text


def _split_value(name: str, expected: str, typed: list[Any]) -> Any:
    if not expected:
        if typed:
            raise ValueError(f"takes no value (got {typed[0]:.40})")
        return True
    if not typed:
        raise ValueError(f"needs a value: {name} {expected}")
    return _json(typed[0], quoted=True) if expected == "JSON" and isinstance(typed[0], str) else typed[0]


def _json(text: str, quoted: bool) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(f"is nested deeper than {MAX_DEPTH} levels. Flatten it") from None
    except ValueError as error:
        if quoted and not text.lstrip().startswith(("{", "[")):
            return text  # the quotes made it a JSON string
        try:
            return ast.literal_eval(text)  # a dict as Python spells it
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"is not valid JSON ({error}). For a notebook variable, write $name") from None
