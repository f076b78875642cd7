"""What each protocol provides. A stream is joined into the whole reply that it stands for, and only that is read."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.models import Model

from workflow_magics.providers.http.dialects.shapes import (
    Json,
    Number,
    as_object,
    as_objects,
    as_string,
    is_count,
    parsed,
    written,
)
from workflow_magics.tools.base import ToolCall

_IN_PIECES = {"content", "text", "refusal", "arguments", "input", "partial_json"}
_IN_PIECES |= {"reasoning", "reasoning_content", "thinking", "summary"}


@dataclass(slots=True)
class Reading:
    """What one reply says, in whichever protocol it came."""

    text: str = ""
    reasoning: str | None = None
    calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Json] = field(default_factory=list)
    model: str | None = None
    usage: Json = field(default_factory=dict)  # as the server wrote it, with the tier that served it
    searches: int = 0  # of the web, which OpenAI bills and leaves out of the usage
    reason: str = ""  # why it ended
    refusal: str = ""
    error: Any = None  # one that came with HTTP 200
    tells_cut_off: bool = True  # llama.cpp's Responses route calls every reply completed
    text_is_withheld: bool = False  # from pydantic-ai, by `mend`
    is_plain: bool = False  # whether the text and the calls are all that a later request would send back


class Dialect:
    path: str
    limit_name: str
    lowest_limit = 0  # of the output limits that its servers take
    conversation = "messages"  # the field of a request that holds it
    content: str  # the field without which a body is no reply
    usage_format: tuple[str, str]  # the provider and API flavor, as genai-prices names them
    totals = ("input_tokens", "output_tokens")  # its names for them in a usage
    number: type[float] = Number  # what the floats of a reply are read as

    def with_limit(self, body: Json, limit: int, model: Model, *, renamed: bool) -> Json:
        """Adds the spelling of the output limit that the server reads. It may have said that the old is `renamed`."""
        return body | {self.limit_name: body.get(self.limit_name) or limit}

    def has_old_limit_name(self, body: Json) -> bool:
        """Whether a request spells its output limit in a way that some servers refuse."""
        return False

    def read(self, reply: Json) -> Reading:
        """Reads a whole reply."""
        reading = Reading(usage=dict(as_object(reply.get("usage"))), error=error_in(reply))
        reading.calls = [tool_call(*each) for each in self.calls(reply)]
        reading.model = as_string(reply.get("model")).strip() or None
        if tier := reply.get("service_tier"):
            reading.usage["service_tier"] = tier
        self._read_content(reply, reading)
        return reading

    def _read_content(self, reply: Json, reading: Reading) -> None:
        raise NotImplementedError

    def calls(self, reply: Json) -> Iterator[tuple[Any, Any, Any]]:
        """Yields the id, name and arguments of each call of the client's tools in a reply, even half of one."""
        raise NotImplementedError

    def join(self, reply: Json, event: Json) -> bool:
        """Adds an event of a stream to the reply so far, and says whether the reply ends with it."""
        raise NotImplementedError

    def shown(self, event: Json) -> str:
        """Gives the text that an event adds to the answer."""
        raise NotImplementedError

    def events(self, reply: Json) -> Iterator[Json]:
        """Yields the events of a stream that adds up to a whole reply."""
        raise NotImplementedError

    def saying(self, text: str, input_tokens: int, output_tokens: int) -> Json:
        """Gives a whole reply from `sim`."""
        raise NotImplementedError

    def calling(self, name: str, arguments: str) -> Json:
        """Gives the fields in which such a reply differs if it calls a tool."""
        raise NotImplementedError

    def mend(self, reply: Json, reading: Reading) -> None:
        """Mends a reply for the SDKs, which would reject a paid answer for a flaw in the fields round it."""
        reply.pop("error", None)  # a blank one

    def counts(self, usage: Json) -> Json | None:
        """Gives a reply's usage as genai-prices reads it, or `None` if that is not a whole count."""
        return usage if all(is_count(usage.get(name)) for name in self.totals) else None

    def tool_results(self, request: Json) -> Iterator[tuple[Any, str, bool]]:
        """Yields each tool result in a request: the id of its call, its text, and whether it is marked as failed."""
        raise NotImplementedError


def error_in(holder: Json) -> Any:
    """Gives the error that a reply or an event holds, or is. Some servers send a blank one beside every answer."""
    error = holder.get("error")
    if any(error.values()) if isinstance(error, dict) else error:
        return error
    return holder if "error" in (holder.get("object"), holder.get("type")) else None


def tool_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    """Makes a call whose arguments came as JSON text, or as an object."""
    text = arguments.strip() if isinstance(arguments, str) else written(arguments or {})
    return ToolCall(str(call_id or ""), str(name or ""), text or "{}")


def paragraphs(texts: Iterable[str | None]) -> str:
    """Joins a reply's texts. `None` stands for another kind of part, which puts a blank line between two."""
    runs = itertools.groupby(texts, lambda text: text is not None)
    return "\n\n".join(filter(None, ("".join(filter(None, run)) for _, run in runs)))


def logprobs_of(tokens: Any) -> list[Json]:
    def read(token: Json) -> Json:
        return {name: token.get(name) for name in ("token", "bytes", "logprob")}

    return [
        read(each) | {"top_logprobs": [*map(read, as_objects(each.get("top_logprobs")))]} for each in as_objects(tokens)
    ]


def merge(whole: Json, piece: Json) -> None:
    """Adds a piece of a streamed object. Text is joined, and a list's items are matched by their `index`."""
    for name, value in piece.items():
        known = whole.get(name)
        if name == "content" and known and value and isinstance(known, str) != isinstance(value, str):
            known, value = _as_parts(known), _as_parts(value)  # Mistral goes from parts to text within one reply
            whole[name] = known
        if isinstance(value, dict) and isinstance(known, dict):
            merge(known, value)
        elif isinstance(value, list) and isinstance(known, list):
            for item in value:
                if same := _continued_by(item, known):
                    merge(same, item)
                else:
                    known.append(item)
        elif isinstance(value, str) and isinstance(known, str) and name in _IN_PIECES:
            whole[name] = None  # Python extends a text in place only if nothing else holds it, and otherwise copies it
            known += value
            whole[name] = known
        elif value or not known:
            whole[name] = value


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _continued_by(item: Any, known: list[Any]) -> Json | None:
    """Finds what `item` is more of. Some servers number every tool call 0, and give each an id of its own."""
    if not (isinstance(item, dict) and ("index" in item or "function" in item)):
        return None
    for earlier in reversed(as_objects(known)):
        agrees = (not item.get(name) or earlier.get(name) in (None, "", item[name]) for name in ("id", "type"))
        if earlier.get("index") == item.get("index") and all(agrees):
            return None if not item.get("id") and _follows(item, earlier) else earlier
    return None


def _follows(piece: Json, earlier: Json) -> bool:
    """Whether a piece with no id begins another call. Some servers repeat the name in each piece of one call."""
    new, old = as_object(piece.get("function")), as_object(earlier.get("function"))
    if not (new.get("name") and old.get("name")):
        return False
    if new["name"] != old["name"]:
        return True
    if earlier.get("id"):  # so a second call would have had one too
        return False
    arguments, before = new.get("arguments"), old.get("arguments")
    begins = as_object(arguments) or as_string(arguments).lstrip().startswith("{")
    return bool(begins) and (bool(as_object(before)) or parsed(as_string(before)) is not None)
