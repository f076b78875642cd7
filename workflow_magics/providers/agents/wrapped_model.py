"""The model that a pydantic-ai `Agent` is given in place of its own. Each of its requests is a turn of the child."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

import pydantic_core
from pydantic_ai import RunContext
from pydantic_ai.messages import (
    BaseToolReturnPart,
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.function import AgentInfo, FunctionModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from workflow_magics.answers.contracts import TEXT
from workflow_magics.answers.reasoning import part_reasoning
from workflow_magics.failures import ChildFailed
from workflow_magics.identity import digest
from workflow_magics.identity.functions import Describer
from workflow_magics.providers.base import Prompt, Turn
from workflow_magics.providers.gateway import limits
from workflow_magics.providers.gateway.base import Job, KeptReply, Upstream
from workflow_magics.providers.gateway.simulated import as_written, simulation
from workflow_magics.providers.hosted import replies
from workflow_magics.providers.hosted.chat import Shared
from workflow_magics.providers.hosted.usage import UsageReader
from workflow_magics.providers.http import errors, rate_limits
from workflow_magics.providers.http.extras import body_of, extras_of
from workflow_magics.providers.http.members import client_of, needs_retries_off
from workflow_magics.providers.http.wire import Wire, listening
from workflow_magics.providers.local.sim import SimProvider
from workflow_magics.tools.base import ToolCall

_SENT = ("part_kind", "content", "tool_name", "args", "tool_call_id", "signature")  # of a message's part


def model_for(upstream: Upstream, job: Job) -> Model:
    return _simulated(upstream, job) if isinstance(upstream, SimProvider) else _UnderBudget(upstream.shared, job)


def as_tool_call(call: ToolCallPart) -> ToolCall:
    return ToolCall(call.tool_call_id, call.tool_name, call.args_as_json_str())


class _UnderBudget(WrapperModel):
    def __init__(self, shared: Shared, job: Job) -> None:
        super().__init__(shared.model)
        self._shared, self._job = shared, job

    async def __aenter__(self) -> "_UnderBudget":
        return self  # other children use the same connections, which leaving the model would close

    async def __aexit__(self, *_: object) -> None:
        return

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        request = _Request(self._shared, messages, model_settings, model_request_parameters)
        return await request.make(
            self._job, lambda ours: self.wrapped.request(messages, ours, model_request_parameters)
        )

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """Gives the events of a whole reply, which can still be asked for again if our limit cuts it off."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        context = request_context
        request = _Request(self._shared, context.messages, context.model_settings, context.model_request_parameters)
        request.bound = replace(request.bound, input_tokens=None, unbounded="a compaction takes no output limit")
        return await request.make(
            self._job, lambda _: self.wrapped.compact_messages(context, instructions=instructions)
        )


class _Request:
    """One request of an agent's: its worst case, its settings under our output limit, and its bill."""

    def __init__(
        self, shared: Shared, messages: list[ModelMessage], given: ModelSettings | None, asked: ModelRequestParameters
    ) -> None:
        self._shared, model = shared, shared.members[0]
        self._settings: dict[str, Any] = {**(model.settings or {}), **(given or {})}
        if any(map(needs_retries_off, shared.members)) or self._settings.get("max_retries"):
            self._settings["max_retries"] = 0
        native = [tool.kind for tool in asked.native_tools if tool.kind != "tool_search"]
        extras = extras_of(model, self._settings | {"native_tools": native})
        if _has_files(messages):
            extras = replace(extras, unbounded="it sends a file, whose tokens its size does not bound")
        self._output_tools = {tool.name for tool in asked.output_tools}
        self._own_limit = limits.own_limit(self._settings | body_of(self._settings), {"max_tokens"})
        told = [[getattr(part, name, None) for name in _SENT] for message in messages for part in message.parts]
        instructions = [part.content for part in asked.instruction_parts or ()]
        schema = asked.output_object and asked.output_object.json_schema
        text = pydantic_core.to_json([told, instructions, schema, schema], fallback=str, bytes_mode="base64").decode()
        tools, extras = [*asked.function_tools, *asked.output_tools], replace(extras, own_limit=None)
        self._usage = UsageReader(Prompt(text, TEXT), tools, body_of(self._settings), extras, shared.billing)
        described = [[tool.name, tool.description, tool.parameters_json_schema] for tool in tools]
        self._digest = digest(text, described, Describer().model_settings(self._settings))
        self.bound = replace(self._usage.bound(None), output_tokens=self._own_limit)

    async def make(self, job: Job, request: Callable[[ModelSettings], Awaitable[ModelResponse]]) -> ModelResponse:
        """Takes the turn. If the request fails, the agent gets the error that its own model raised."""
        if kept := job.resume(self._digest):
            return cast(ModelResponse, ModelMessagesTypeAdapter.validate_python([kept.message])[0])
        outcome: ModelResponse | Exception | None = None

        async def send(limit: int | None) -> Turn:
            nonlocal outcome
            lowered, sent = limits.if_lower(limit, self._own_limit), datetime.now(UTC)
            with listening([client_of(member) for member in self._shared.members]) as wire:
                try:
                    outcome = _restored(await request(self._limited(lowered)), wire)
                except Exception as error:
                    outcome = error
                    return self._failed(error, wire, lowered)
            usage = self._usage.read(outcome, wire, sent)
            self._usage.check(usage, wire, None, lowered or self._own_limit)
            answers = [call for call in outcome.tool_calls if call.tool_name in self._output_tools]
            turn = Turn(answers[0].args_as_json_str() if answers else outcome.text, usage, reasoning=outcome.thinking)
            turn.tool_calls = [as_tool_call(call) for call in outcome.tool_calls if call not in answers]
            turn.truncated = bool(lowered) and outcome.finish_reason == "length"
            turn.answered_by = replies.answered_by(outcome, wire, self._shared.model.model_name)
            turn.allowances = rate_limits.allowances(wire.headers)
            (message,) = ModelMessagesTypeAdapter.dump_python([outcome], mode="json", exclude_none=True)
            return KeptReply.of(turn, self._digest, message)

        try:
            await job.request(self.bound, send)
        except ChildFailed as failure:
            raise outcome if isinstance(outcome, Exception) else failure from None
        assert isinstance(outcome, ModelResponse)
        return outcome

    def _limited(self, limit: int | None) -> ModelSettings:
        settings = dict(self._settings)
        if limit:
            settings["max_tokens"] = min(limit, settings.get("max_tokens") or limit)
            if body := body_of(settings):
                settings["extra_body"] = body | limits.lowered(body, limit)
        return cast(ModelSettings, settings)

    def _failed(self, raised: Exception, wire: Wire, lowered: int | None) -> Turn:
        error = errors.error_inside(wire.error, wire.headers, began=bool(wire.usage)) if wire.error else raised
        if lowered and errors.says_cut_off(error):
            return Turn("", truncated=True)
        raise errors.translated(error, self._shared.model.base_url, self._shared.keys) from None


def _restored(response: ModelResponse, wire: Wire) -> ModelResponse:
    """Puts back the text that the wire kept from pydantic-ai. Raises if the reply was an error."""
    if wire.error:
        raise errors.error_inside(wire.error, wire.headers, began=bool(wire.usage))
    if wire.text is None:
        return response
    text = part_reasoning(wire.text)
    thinking = [ThinkingPart(text.reasoning)] if text.reasoning else []
    return replace(response, parts=[*thinking, TextPart(text.answer), *response.parts])


def _has_files(messages: list[ModelMessage]) -> bool:
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, BaseToolReturnPart) and part.files:
            return True
        if isinstance(part, UserPromptPart) and not all(isinstance(each, str) for each in part.content):
            return True
    return False


def _simulated(sim: SimProvider, job: Job) -> Model:
    """Gives a model that answers from `sim`, in the agent's output type. It calls none of the agent's tools."""

    async def answer(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
        said = [part.content for each in messages for part in each.parts if isinstance(part, UserPromptPart)]
        tool, wanted = next(iter(info.output_tools), None), info.model_request_parameters.output_object
        schema = tool.parameters_json_schema if tool else wanted.json_schema if wanted else None
        texts = (each for content in said for each in ([content] if isinstance(content, str) else content))
        request = simulation(sim, job, "\n\n".join(each for each in texts if isinstance(each, str)), schema)
        text = as_written(await job.request(request.bound(None), lambda limit: request.send(None, limit)))
        return ModelResponse([ToolCallPart(tool.name, text) if tool else TextPart(text)])

    return FunctionModel(answer, model_name="sim")
