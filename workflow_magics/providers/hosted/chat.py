"""One child's messages with a pydantic-ai model.

We use its single-request API, not its `Agent`, whose loop makes requests of its own accord.
"""

import functools
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

from pydantic_ai import direct, messages
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from workflow_magics.attachments import MOST_BYTES, Attachment
from workflow_magics.budget.prices import Listing
from workflow_magics.budget.usage import Bound, Price, Usage
from workflow_magics.failures import AskAnotherWay, CannotStart, ChildFailed
from workflow_magics.json_data import encodable
from workflow_magics.providers.base import Conversation, Feedback, Message, Prompt, Turn
from workflow_magics.providers.hosted import caching, files, replies, streams
from workflow_magics.providers.hosted.settings import settings_for
from workflow_magics.providers.hosted.usage import Billing, UsageReader
from workflow_magics.providers.hosted.ways import ANSWER_TOOL, Ways
from workflow_magics.providers.http import errors, rate_limits
from workflow_magics.providers.http.extras import Extras, body_of, extras_of
from workflow_magics.providers.http.members import client_of, members
from workflow_magics.providers.http.wire import Wire, listening
from workflow_magics.providers.streaming import LISTENER
from workflow_magics.records.keys import Keys

# Anthropic asks that a longer reply be streamed, since networks drop a connection that is idle for ten minutes.
MOST_UNSTREAMED = 21_333
_MOST_SETTINGS = 256  # that are remembered. A script may give each call its own seed


class Shared:
    """What one run's conversations with one model have in common."""

    def __init__(self, model: Model, tariff: Price | Listing | None, keys: Keys) -> None:
        self.model, self.members, self.keys = model, members(model), keys
        self.billing, self.ways = Billing(tariff), Ways(model)
        self.streams = streams.dialect_of(self.members)  # until the server refuses to
        self.limit_renamed = False  # OpenAI's and Azure's reasoning models refuse the name that other servers need
        self._settings: dict[str, tuple[ModelSettings, dict[str, Any], Extras]] = {}

    def settings_of(self, prompt: Prompt) -> tuple[ModelSettings, dict[str, Any], Extras]:
        """Gives a call's checked settings, those with the model's own, and what they add to a request's cost."""
        if (key := repr((prompt.settings, prompt.max_output_tokens))) not in self._settings:
            if len(self._settings) >= _MOST_SETTINGS:
                self._settings.clear()
            given = settings_for(self.model, prompt)
            merged = {**(self.members[0].settings or {}), **given}
            self._settings[key] = given, merged, extras_of(self.members[0], merged)
        return self._settings[key]


class Chat(Conversation):
    def __init__(self, shared: Shared, prompt: Prompt) -> None:
        self._shared, self._prompt, self._contract = shared, prompt, prompt.contract
        self._tools = _tools(prompt)
        self._given_settings, settings, self._extras = shared.settings_of(prompt)
        self._system = _paragraphs(prompt.system, *(tool.instructions for tool in prompt.tools))
        self._ways = shared.ways.for_contract(prompt.contract, tools=bool(self._tools))
        self._extra_body = body_of(settings)
        whole = prompt if self._system == prompt.system else replace(prompt, system=self._system)
        self._usage = UsageReader(whole, self._tools, self._extra_body, self._extras, shared.billing)
        self._usage.may_cache = caching.may_ask(shared.members[0], prompt, settings)
        self._usage.most_for = functools.partial(files.most_tokens, shared.members[0])
        self._room = MOST_BYTES - sum(file.size for file in prompt.all_files)  # for files from tools
        self._stream: streams.Stream | None = None  # of its latest request
        self._sent_old_name = False  # for the output limit, in its latest request
        self._messages: list[messages.ModelMessage] = []  # empty until its first turn, so that no file waits in memory
        self._answer_calls: list[messages.ToolCallPart] = []

    @property
    def _settings(self) -> ModelSettings:
        return self._given_settings | caching.marks(self._prompt) if self._usage.may_cache else self._given_settings

    def bound(self, feedback: Feedback) -> Bound:
        return self._usage.bound(self._fitted(feedback))

    async def send(self, feedback: Feedback, output_limit: int | None) -> Turn:
        self._skip_refused_ways()
        limit = self._within_own(output_limit)
        asked, sent = self._with(feedback), datetime.now(UTC)
        show, dialect = LISTENER.get(), self._shared.streams
        self._stream = streams.Stream(dialect, show) if show and dialect else None
        with listening([client_of(member) for member in self._shared.members]) as wire:
            try:
                response = replies.as_sent(await self._request(asked, limit), wire)
            except Exception as error:  # a reply of the wrong shape can raise anything inside an SDK
                return self._failed(error, wire)
        return self._read(feedback, asked, response, wire, limit, sent)

    def _skip_refused_ways(self) -> None:
        while self._shared.ways.is_refused(self._ways[0], self._contract):
            del self._ways[0]

    def _within_own(self, output_limit: int | None) -> int | None:
        return output_limit and min(output_limit, self._extras.own_limit or output_limit)

    def _read(
        self,
        feedback: Feedback,
        asked: list[messages.ModelMessage],
        response: messages.ModelResponse,
        wire: Wire,
        limit: int | None,
        sent: datetime,
    ) -> Turn:
        usage = self._usage.read(response, wire, sent)
        self._usage.check(usage, wire, feedback, limit)
        if wire.error:
            return self._failed(None, wire, usage)
        try:
            turn = replies.turn_of(response, wire, usage, limit, self._answers_in(response))
        except ChildFailed as failure:
            failure.detail = errors.fit(failure.detail, self._shared.keys)
            raise
        turn.answered_by = replies.answered_by(response, wire, self._shared.model.model_name)
        turn.allowances = rate_limits.allowances(wire.headers)
        if not turn.truncated:
            self._add(feedback, asked, response)
        return turn

    def last_message(self) -> Any:
        """Gives the latest reply in pydantic-ai's own form, which has its ids and its reasoning's signatures."""
        (reply,) = messages.ModelMessagesTypeAdapter.dump_python(self._messages[-1:], mode="json", exclude_none=True)
        return reply | {"way": self._ways[0]}

    def restore(self, feedback: Feedback, turn: Turn, message: Any) -> None:
        (response,) = messages.ModelMessagesTypeAdapter.validate_python([message])
        if message.get("way") in self._ways:
            del self._ways[: self._ways.index(message["way"])]
        self._add(feedback, self._with(feedback), cast(messages.ModelResponse, response))

    async def _request(self, asked: list[messages.ModelMessage], limit: int | None) -> messages.ModelResponse:
        model = self._shared.model
        options: dict[str, Any] = {
            "model_settings": self._limited(limit) if limit else self._settings,
            "model_request_parameters": self._shared.ways.parameters(self._ways[0], self._contract, self._tools),
        }
        if self._stream:
            return await streams.request(model, asked, self._stream, **options)
        most = limit or (model.settings or {}).get("max_tokens") or 0
        if model.system != "anthropic" or most <= MOST_UNSTREAMED:
            return await direct.model_request(model, asked, **options)
        async with direct.model_request_stream(model, asked, **options) as stream:
            async for _ in stream:
                pass
        return stream.get()

    def _limited(self, limit: int) -> ModelSettings:
        self._sent_old_name = not self._shared.limit_renamed
        if self._sent_old_name:
            return self._settings | ModelSettings(max_tokens=limit)
        return self._settings | ModelSettings(extra_body=self._extra_body | {"max_completion_tokens": limit})

    def _failed(self, raised: Exception | None, wire: Wire, usage: Usage | None = None) -> Turn:
        """Raises the failure that an error means, unless it is the server's way to say that the reply was cut off."""
        began = bool(usage or any(value for name, value in wire.usage.items() if name.endswith("put_tokens")))
        error = errors.error_inside(wire.error, wire.headers, began=began) if wire.error or not raised else raised
        if errors.says_cut_off(error):
            return Turn("", usage, truncated=True)
        if self._stream and streams.is_refused(error):
            self._shared.streams = None
            raise AskAnotherWay(errors.described(error, self._shared.keys)) from None
        if self._sent_old_name and errors.says_limit_is_renamed(error):
            self._shared.limit_renamed = True
            raise AskAnotherWay(errors.described(error, self._shared.keys)) from None
        failure = errors.translated(error, self._shared.model.base_url, self._shared.keys)
        if self._shared.ways.refuses(error, self._ways[0], self._contract):
            del self._ways[0]
            raise AskAnotherWay(errors.described(error, self._shared.keys)) from None
        if isinstance(failure, ChildFailed):
            failure.usage = usage
        raise failure from None

    def _fitted(self, feedback: Feedback) -> Feedback:
        return feedback and files.fitted(self._shared.model, feedback, self._room)

    def _with(self, feedback: Feedback) -> list[messages.ModelMessage]:
        told = self._ways[0] == "text" and self._contract.schema is not None
        instructions = encodable(_paragraphs(self._system, self._contract.instruction if told else None))
        return [
            *(self._messages or self._history()),
            messages.ModelRequest(_sendable(self._parts(self._fitted(feedback))), instructions=instructions),
        ]

    def _history(self) -> list[messages.ModelMessage]:
        reuse = self._prompt.reuse
        return as_messages(self._prompt.history, cached=bool(self._usage.may_cache and reuse and reuse.shares_history))

    def _add(self, feedback: Feedback, asked: list[messages.ModelMessage], response: messages.ModelResponse) -> None:
        response = replace(response, parts=_sendable(response.parts))
        self._messages, self._answer_calls = [*asked, response], self._answers_in(response)
        self._usage.add(feedback := self._fitted(feedback), response)
        self._room -= sum(file.size for file in files.in_results(feedback))

    def _answers_in(self, response: messages.ModelResponse) -> list[messages.ToolCallPart]:
        structured = self._contract.schema is not None
        return [call for call in response.tool_calls if structured and call.tool_name == ANSWER_TOOL]

    def _parts(self, feedback: Feedback) -> list[messages.ModelRequestPart]:
        if feedback is None:
            return [_said(self._prompt.text, self._prompt.files)]
        # Every tool call needs a reply, the one that carried an answer included.
        note = feedback if isinstance(feedback, str) else "Read the tool results, then answer."
        parts: list[messages.ModelRequestPart] = [
            messages.ToolReturnPart(ANSWER_TOOL, note, call.tool_call_id, outcome="failed")
            for call in self._answer_calls
        ]
        if isinstance(feedback, str):
            return parts or [messages.UserPromptPart(feedback)]
        return parts + [
            messages.ToolReturnPart(
                result.call.name,
                [result.content, *files.contents(result.files)] if result.files else result.content,
                result.call.id,
                outcome="failed" if result.failed else "success",
            )
            for result in feedback
        ]


def as_messages(history: tuple[Message, ...], *, cached: bool = False) -> list[messages.ModelMessage]:
    """Gives a history in pydantic-ai's form. If it is to be `cached`, the mark goes after the user's last message."""
    last = next((each for each in reversed(history) if each.role == "user"), None) if cached else None
    return [
        messages.ModelRequest([_said(encodable(each.content), each.files, cached=each is last)])
        if each.role == "user"
        else messages.ModelResponse([messages.TextPart(encodable(each.content))])
        for each in history
    ]


def _said(text: str, attached: tuple[Attachment, ...], *, cached: bool = False) -> messages.UserPromptPart:
    if not (attached or cached):
        return messages.UserPromptPart(text)
    return messages.UserPromptPart([*files.contents(attached), text, *[messages.CachePoint()] * cached])


def _tools(prompt: Prompt) -> list[ToolDefinition]:
    tools = [definition for tool in prompt.tools for definition in tool.definitions()]
    names = [tool.name for tool in tools] + [ANSWER_TOOL] * (prompt.contract.schema is not None)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise CannotStart(f"two tools are named {repeated[0]}. Rename one, or give a toolset a prefix with .prefixed()")
    return tools


def _paragraphs(*texts: str | None) -> str | None:
    return "\n\n".join(filter(None, texts)) or None


def _sendable(parts: Any) -> list[Any]:
    """Gives the parts of a message with text that can be encoded."""
    mended = []
    for part in parts:
        field = "args" if hasattr(part, "args") else "content"
        given = getattr(part, field, None)
        mended.append(part if (safe := encodable(given)) is given else replace(part, **{field: safe}))
    return mended
