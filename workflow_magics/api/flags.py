"""A line of flags as options. Unlike a shell it takes bare JSON, keeps backslashes and expands whole values only."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from workflow_magics.api import options
from workflow_magics.api.options import Options
from workflow_magics.errors import Refused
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


def parse(line: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the line gives, validated. Refuses with every problem at once."""
    given: dict[str, Any] = {}
    seen: set[str] = set()
    problems: list[str] = []
    for name, values in _flags(line):
        option = "output" if name == "-o" else options.canonical(name)
        if option is None:
            problems.append(options.unknown(name, all_flags()) if name else _stray(values))
        elif option in seen:
            problems.append(f"{flag(option)} is given twice. Keep one.")
        else:
            seen.add(option)
            try:
                given[option] = _value(option, values, variables)
            except ValueError as error:
                problems.append(f"{flag(option)} {error}.")
    return options.checked(given, flag, problems)


def _stray(values: list[str]) -> str:
    hint = did_you_mean(values[0].partition("=")[0], all_flags()) or " The script starts on the next line."
    return f"{values[0]:.40} is not a flag.{hint}"


def _flags(line: str) -> Iterator[tuple[str, list[str]]]:
    """Each flag with the words that follow it, as typed."""
    name, values, rest = "", list[str](), line.strip()
    while rest and not re.match(r"#(\s|$)", rest):
        if match := _FLAG.match(rest):
            if name or values:
                yield name, values
            name, values = re.sub("^[\u2013\u2014]", "--", match[0]).removesuffix("="), []
            rest = rest[match.end() :].lstrip()
        elif rest.startswith("#") and (values or not name or not options.value_name(options.canonical(name) or "name")):
            break
        else:
            values.append(_word(rest))
            rest = rest[len(values[-1]) :].lstrip()
    if name or values:
        yield name, values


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


def _value(option: str, words: list[str], variables: Mapping[str, Any]) -> Any:
    expected = options.value_name(option)
    if not expected:
        if words:
            raise ValueError(f"takes no value (got {words[0]:.40})")
        return True
    if not words:
        raise ValueError(f"needs a value: {flag(option)} {expected}")
    if len(words) > 1 and not (expected == "T" and len(words) == 2):  # "30 s"
        raise ValueError(f"takes one value (got {' '.join(words):.60}). Put quotes around text with spaces")
    word = text = " ".join(words)
    if quoted := _QUOTED.fullmatch(word):
        text = next(part for part in quoted.groups() if part is not None)
        text = text.replace('\\"', '"') if word[0] == '"' else text
    if word[0] != "'" and (variable := _VARIABLE.fullmatch(text)):
        name = variable[1] or variable[2]
        if name not in variables:
            raise ValueError(f"names the variable {name}, which is not defined. Run the cell that sets it")
        return variables[name]
    return _json(text, quoted=bool(quoted)) if expected == "JSON" else text


def _json(text: str, quoted: bool) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if quoted and not text.lstrip().startswith(("{", "[")):
            return text  # the quotes made it a JSON string
        try:
            return ast.literal_eval(text)  # a dict as Python spells it
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError(f"is not valid JSON ({error}). For a notebook variable, write $name") from None
