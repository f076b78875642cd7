"""Has pydantic-ai write a fan-out's request once, and fills in each row's own text.

To write each request would take a quarter of its CPU time. Only short conversations of plain text qualify, and a
template is kept only if it gave what pydantic-ai wrote for a real one.
"""

import re
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_core
from pydantic_ai import messages
from pydantic_ai.models import Model

from workflow_magics.memo import Memo
from workflow_magics.providers.http.stand_ins import Written

Write = Callable[[list[messages.ModelMessage]], Awaitable[Written | None]]

_MOST_MESSAGES = 7  # longer conversations are seldom alike
_PLAIN_ID = re.compile(r"[\w-]{1,40}", re.ASCII)  # which no vendor needs changed
_MAY_BEGIN_A_SPECIAL_TOKEN = re.compile(r"[<\[\]]")
_MARK = "blank_" + "x" * 30  # with four digits, it is as long as an id may be
_BLANK = re.compile(rf'(?:{{")?{_MARK}(\d{{4}})(?:":0}})?')


@dataclass(slots=True)
class _Template:
    uses: int = 0
    written: Written | None = None


@dataclass(slots=True)
class _Outline:
    """A conversation taken apart: its shape, and the texts that fill that."""

    shape: list[Hashable] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    ids: dict[str, int] = field(default_factory=dict)  # the place of each tool call's id among the texts


class Templates:
    def __init__(self, model: Model) -> None:
        self._templates = Memo()
        self._breaks_special_tokens = model.profile.get("may_tokenize_special_tokens_in_content")

    async def written(self, setup: Hashable, asked: list[messages.ModelMessage], write: Write) -> Written | None:
        """Gives the request for these messages, if others like it came before. `setup` is all else that is in it."""
        if len(asked) > _MOST_MESSAGES or not (outline := _outline(asked)):
            return None
        if self._breaks_special_tokens and any(map(_MAY_BEGIN_A_SPECIAL_TOKEN.search, outline.texts)):
            return None
        template = self._templates.get((setup, *outline.shape), _Template)
        template.uses += 1
        if template.uses == 2:
            blank, real = await write(_blanked(asked, outline)), await write(asked)
            if blank and real and _filled(blank, outline.texts).request.body == real.request.body:
                template.written = blank
        return template.written and _filled(template.written, outline.texts)


def _outline(asked: list[messages.ModelMessage]) -> _Outline | None:
    """Takes a conversation apart, unless pydantic-ai might do more with some of it than copy it."""
    outline = _Outline()
    for message in asked:
        if isinstance(message, messages.ModelResponse) and message.provider_name:  # it has more than its parts
            return None
        outline.shape.append(message.kind)
        if not all(_add(part, outline) for part in message.parts):
            return None
    return outline if all(map(str.strip, outline.texts)) else None


def _add(part: Any, outline: _Outline) -> bool:
    match part:
        case messages.UserPromptPart(content=str(text)) | messages.TextPart(content=text):
            outline.shape.append(part.part_kind)
        case messages.ToolCallPart(args=str(text), tool_call_id=call_id) if _is_object(text):
            if call_id in outline.ids or not _PLAIN_ID.fullmatch(call_id):
                return False
            outline.ids[call_id] = len(outline.texts)
            outline.texts.append(call_id)
            text = part.args_as_json_str()  # which drops the spaces that most models write
            outline.shape.append((part.part_kind, part.tool_name))
        case messages.ToolReturnPart(content=str(text), outcome="success") if part.tool_call_id in outline.ids:
            outline.shape.append((part.part_kind, part.tool_name, outline.ids[part.tool_call_id]))
        case _:
            return False
    outline.texts.append(text)
    return True


def _is_object(arguments: str) -> bool:
    try:
        return isinstance(pydantic_core.from_json(arguments, allow_inf_nan=False), dict)
    except ValueError:
        return False


def _blanked(asked: list[Any], outline: _Outline) -> list[messages.ModelMessage]:
    """Gives the conversation with a numbered mark in place of each of its texts."""
    marks = [f"{_MARK}{place:04}" for place in range(len(outline.texts))]
    unused = iter(marks)

    def blank(part: Any) -> Any:
        if isinstance(part, messages.ToolCallPart):
            return replace(part, tool_call_id=next(unused), args=f'{{"{next(unused)}":0}}')
        if isinstance(part, messages.ToolReturnPart):
            return replace(part, tool_call_id=marks[outline.ids[part.tool_call_id]], content=next(unused))
        return replace(part, content=next(unused))

    return [replace(message, parts=[*map(blank, message.parts)]) for message in asked]


def _filled(template: Written, texts: list[str]) -> Written:
    body, name = template.request.body or {}, template.dialect.conversation
    return template._replace(request=template.request._replace(body=body | {name: _fill(body.get(name), texts)}))


# Not a closure: one that calls itself would keep each row's texts until the next collection of cycles.
def _fill(data: Any, texts: list[str]) -> Any:
    if isinstance(data, str):
        return texts[int(blank[1])] if (blank := _BLANK.fullmatch(data)) else data
    if isinstance(data, list):
        return [_fill(each, texts) for each in data]
    if not isinstance(data, dict):
        return data
    if len(data) == 1 and (blank := _BLANK.fullmatch(next(iter(data)))):  # a tool's arguments, as an object
        return pydantic_core.from_json(texts[int(blank[1])])
    return {name: _fill(value, texts) for name, value in data.items()}
