"""One child's messages with a pydantic-ai model.

We use its single-request API, not its `Agent`, whose loop makes requests of its own accord.
"""

from typing import Any, cast

from pydantic import PydanticUserError
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from workflow_magics.budget.usage import Usage
from workflow_magics.providers.base import Brief, CannotStart, ChildFailed, Feedback, Turn
from workflow_magics.providers.tools import ToolCall
from workflow_magics.spelling import did_you_mean

ANSWER_TOOL = "final_result"
_SHORTEST_KEY = 12  # anything shorter is a placeholder such as "ollama", which an answer may well contain


class Chat:
    def __init__(self, model: Model, brief: Brief) -> None:
        self._model, self._brief = model, brief
        self._client = getattr(model, "client", None)
        self._settings = _settings(model, brief, retries=getattr(self._client, "max_retries", 0))
        self._parameters = _parameters(brief)
        self._messages: list[messages.ModelMessage] = []
        self._answer_calls: list[messages.ToolCallPart] = []

    async def send(self, feedback: Feedback) -> Turn:
        self._messages.append(messages.ModelRequest(self._parts(feedback), instructions=self._brief.system))
        try:
            response = await direct.model_request(
                self._model, self._messages, model_settings=self._settings, model_request_parameters=self._parameters
            )
        except Exception as error:  # a reply of the wrong shape can raise anything inside an SDK
            raise self._failure(error) from None
        self._messages.append(response)
        return self._turn(response)

    def _parts(self, feedback: Feedback) -> list[messages.ModelRequestPart]:
        if feedback is None:
            return [messages.UserPromptPart(self._brief.prompt)]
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
                result.call.name, result.content, result.call.id, outcome="failed" if result.failed else "success"
            )
            for result in feedback
        ]

    def _turn(self, response: messages.ModelResponse) -> Turn:
        usage = _usage(response.usage)
        if response.finish_reason in ("content_filter", "error"):
            raise ChildFailed("provider-error", f"the provider ended the reply: {response.finish_reason}", usage)
        structured = self._brief.contract.schema is not None
        self._answer_calls = [call for call in response.tool_calls if structured and call.tool_name == ANSWER_TOOL]
        calls = [
            ToolCall(call.tool_call_id, call.tool_name, self._without_key(call.args_as_json_str()))
            for call in response.tool_calls
            if call not in self._answer_calls
        ]
        answer = self._answer_calls[0].args_as_json_str() if self._answer_calls else response.text
        return Turn(self._without_key(answer or ""), usage, calls, truncated=response.finish_reason == "length")

    def _failure(self, error: Exception) -> Exception:
        detail = self._without_key(str(error))
        status = getattr(error, "status_code", None)
        if isinstance(error, exceptions.ModelAuthenticationError) or status == 401:
            return CannotStart(f"the key was rejected. Check it, or name another with --api-key-env ({detail})")
        if isinstance(error, exceptions.ModelNotFoundError) or status == 404:
            return CannotStart(f"the model was not found. Check --model and --base-url ({detail})")
        if isinstance(error, exceptions.UserError):
            return CannotStart(detail)
        if status:
            return ChildFailed("provider-error", detail, billed=bool(getattr(error, "in_stream", False)))
        if isinstance(error, exceptions.ModelConnectionError):
            detail = f"{detail} ({self._model.base_url})" if error.phase == "connect" else detail
            return ChildFailed("transport", detail, billed=error.phase not in ("pool", "connect"))
        if isinstance(error, exceptions.ModelEmptyResponseError):
            return ChildFailed("empty", detail)
        return ChildFailed("provider-error", f"{type(error).__name__}: {detail}")

    def _without_key(self, text: str) -> str:
        key = getattr(self._client, "api_key", None)
        return text.replace(key, "[key removed]") if isinstance(key, str) and len(key) >= _SHORTEST_KEY else text


def _settings(model: Model, brief: Brief, retries: int) -> ModelSettings:
    for name in brief.settings:
        own_prefixes = ("openai_", f"{model.system.partition('-')[0]}_")
        if name not in ModelSettings.__annotations__ and not name.startswith(own_prefixes):
            hint = did_you_mean(name, ModelSettings.__annotations__) or " Pass a server's own in extra_body."
            raise CannotStart(f"pydantic-ai would ignore the setting {name!r}.{hint}")
    settings = dict(brief.settings)
    if brief.max_output_tokens:
        settings["max_tokens"] = brief.max_output_tokens
    if retries:  # a client that the user built
        settings["max_retries"] = 0
    return cast(ModelSettings, settings)


def _parameters(brief: Brief) -> ModelRequestParameters:
    tools = []
    for tool in brief.tools:
        try:
            tools.append(tool.described.tool_def)
        except (exceptions.UserError, PydanticUserError, NameError, AttributeError) as error:
            reason = str(error).partition(". ")[0]
            raise CannotStart(f"the tool {tool.name} needs parameters with JSON types: {reason}") from None
    schema: Any = brief.contract.schema
    if schema is None:
        return ModelRequestParameters(function_tools=tools)
    return ModelRequestParameters(
        function_tools=tools,
        # A server that holds the whole reply to a schema leaves the model no way to call a tool.
        output_mode="tool" if tools else "auto",
        output_object=OutputObjectDefinition(schema, name=ANSWER_TOOL),
        output_tools=[
            ToolDefinition(
                name=ANSWER_TOOL, description="Give the answer.", parameters_json_schema=schema, kind="output"
            )
        ],
        allow_text_output=False,
    )


def _usage(reported: RequestUsage) -> Usage | None:
    """No request is free of input, so all zeros means that the server did not count."""
    if reported.unmeasured_requests or not reported.total_tokens:
        return None
    return Usage(reported.input_tokens, reported.output_tokens, reported.cache_read_tokens, reported.cache_write_tokens)
