"""One child's messages with a pydantic-ai model.

We use its single-request API, not its `Agent`, whose loop makes requests of its own accord.
"""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

from pydantic_ai import direct, messages
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from workflow_magics.budget.prices import Listing
from workflow_magics.budget.usage import Bound, Price, Usage
from workflow_magics.providers.base import Conversation, Feedback, Prompt, Turn
from workflow_magics.providers.failures import CannotStart
from workflow_magics.providers.hosted.errors import check_finished, translated
from workflow_magics.providers.hosted.usage import UsageReader
from workflow_magics.providers.tools import ToolCall
from workflow_magics.records.keys import Keys
from workflow_magics.spelling import did_you_mean

ANSWER_TOOL = "final_result"
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")


class Chat(Conversation):
    def __init__(self, model: Model, prompt: Prompt, tariff: Price | Listing | None, keys: Keys) -> None:
        self._model, self._prompt, self._keys = model, prompt, keys
        self._settings = _settings(model, prompt, retries=getattr(getattr(model, "client", None), "max_retries", 0))
        self._parameters = _parameters(prompt)
        self._system = "\n\n".join(filter(None, [prompt.system, *(tool.instructions for tool in prompt.tools)])) or None
        self._usage = UsageReader(
            replace(prompt, system=self._system), self._parameters, {**(model.settings or {}), **self._settings}, tariff
        )
        self._messages: list[messages.ModelMessage] = []
        self._answer_calls: list[messages.ToolCallPart] = []

    def bound(self, feedback: Feedback) -> Bound:
        return self._usage.bound(feedback)

    async def send(self, feedback: Feedback, output_limit: int | None) -> Turn:
        asked, sent = self._with(feedback), datetime.now(UTC)
        settings = self._settings | ModelSettings(max_tokens=output_limit) if output_limit else self._settings
        try:
            response = await direct.model_request(
                self._model, asked, model_settings=settings, model_request_parameters=self._parameters
            )
        except Exception as error:  # a reply of the wrong shape can raise anything inside an SDK
            raise translated(error, self._model.base_url, self._keys) from None
        turn = self._turn(response, self._usage.read(response, sent))
        if not turn.truncated:
            self._add(feedback, asked, response)
        return turn

    def last_message(self) -> Any:
        """Gives the latest reply in pydantic-ai's own form, which has its ids and its reasoning's signatures."""
        return messages.ModelMessagesTypeAdapter.dump_python(self._messages[-1:], mode="json", exclude_none=True)[0]

    def restore(self, feedback: Feedback, turn: Turn, message: Any) -> None:
        (response,) = messages.ModelMessagesTypeAdapter.validate_python([message])
        self._add(feedback, self._with(feedback), cast(messages.ModelResponse, response))

    def _with(self, feedback: Feedback) -> list[messages.ModelMessage]:
        return [*self._messages, messages.ModelRequest(self._parts(feedback), instructions=self._system)]

    def _add(self, feedback: Feedback, asked: list[messages.ModelMessage], response: messages.ModelResponse) -> None:
        self._messages, self._answer_calls = [*asked, response], self._answers_in(response)
        self._usage.add(feedback, response)

    def _answers_in(self, response: messages.ModelResponse) -> list[messages.ToolCallPart]:
        structured = self._prompt.contract.schema is not None
        return [call for call in response.tool_calls if structured and call.tool_name == ANSWER_TOOL]

    def _parts(self, feedback: Feedback) -> list[messages.ModelRequestPart]:
        if feedback is None:
            return [messages.UserPromptPart(self._prompt.text)]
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

    def _turn(self, response: messages.ModelResponse, usage: Usage | None) -> Turn:
        check_finished(response, usage, self._keys)
        answers = self._answers_in(response)
        calls = [
            ToolCall(call.tool_call_id, call.tool_name, call.args_as_json_str())
            for call in response.tool_calls
            if call not in answers
        ]
        answer = answers[0].args_as_json_str() if answers else response.text
        truncated = response.finish_reason == "length"
        return Turn(answer or "", usage, calls, truncated, reasoning=response.thinking, answered_by=response.model_name)


def _settings(model: Model, prompt: Prompt, retries: int) -> ModelSettings:
    for name in prompt.settings:
        own_prefixes = ("openai_", f"{model.system.partition('-')[0]}_")
        if name not in ModelSettings.__annotations__ and not name.startswith(own_prefixes):
            hint = did_you_mean(name, ModelSettings.__annotations__) or " Pass a server's own in extra_body."
            raise CannotStart(f"pydantic-ai would ignore the setting {name!r}.{hint}")
    settings = dict(prompt.settings)
    if prompt.max_output_tokens:
        _check_limit_holds(settings.get("extra_body"), prompt.max_output_tokens)
    if retries:  # a client that the user built
        settings["max_retries"] = 0
    return cast(ModelSettings, settings)


def _check_limit_holds(extra_body: Any, limit: int) -> None:
    """Raises `CannotStart` if `extra_body` would get round the output limit, on which a spend cap rests."""
    for name, most in {"n": 1, **dict.fromkeys(_OUTPUT_LIMITS, limit)}.items():
        if isinstance(extra_body, dict) and extra_body.get(name, most) not in range(1, most + 1):
            raise CannotStart(
                f"{name} in extra_body would get round the output limit of {limit:,}. Drop it, and set the limit "
                "with max_output_tokens"
            )


def _parameters(prompt: Prompt) -> ModelRequestParameters:
    tools = [definition for tool in prompt.tools for definition in tool.definitions()]
    names = [tool.name for tool in tools] + [ANSWER_TOOL] * (prompt.contract.schema is not None)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise CannotStart(f"two tools are named {repeated[0]}. Rename one, or give a toolset a prefix with .prefixed()")
    schema: Any = prompt.contract.schema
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
