"""Between our reading of a reply and pydantic-ai's `ModelResponse`, which is what later requests send back."""

from dataclasses import replace

from pydantic_ai import exceptions
from pydantic_ai.messages import ModelResponse, ModelResponsePart, TextPart, ToolCallPart
from pydantic_ai.usage import RequestUsage

from workflow_magics.providers.http.dialects.base import Reading, tool_call
from workflow_magics.providers.http.endings import says_cut_off
from workflow_magics.providers.http.exchange import Exchange

_JOINER = "\u2060"  # pydantic-ai puts one into a special token in a prompt, and takes it out of the reply


def plain_response(exchange: Exchange) -> ModelResponse | None:
    """Gives the response of a reply that has only text and tool calls, each with an id of its own."""
    reading = exchange.reading
    if not (reading and reading.is_plain) or _JOINER in reading.text or _has_joiner(reading):
        return None
    if len({call.id for call in reading.calls if call.id}) < len(reading.calls):
        return None
    parts: list[ModelResponsePart] = [TextPart(reading.text)] if reading.text else []
    parts += [ToolCallPart(call.name, call.arguments, call.id) for call in reading.calls]
    return ModelResponse(parts, usage=exchange.used or RequestUsage())


def reconciled(exchange: Exchange, response: ModelResponse) -> ModelResponse:
    """Makes the exchange's reading and pydantic-ai's response agree. A reply that it did not see is read from that."""
    reading, theirs = exchange.reading, _reading_of(response, exchange.host.model.model_name)
    if reading is None or reading.error:  # a FallbackModel may have gone on to another kind of client
        exchange.reading, used = theirs, response.usage
        exchange.used = used if (used.input_tokens or used.output_tokens) and not used.unmeasured_requests else None
        if response.state not in ("complete", "suspended") and not theirs.reason:
            exchange.reading = None
            raise exceptions.ModelConnectionError("", "the reply broke off")
        return response
    reading.reasoning = reading.reasoning or theirs.reasoning
    if len(reading.calls) == len(theirs.calls) and not _has_joiner(reading):
        # It gives an id to a call that has none, and we keep the digits of the arguments.
        theirs.calls = [
            replace(call, arguments=ours.arguments) for call, ours in zip(theirs.calls, reading.calls, strict=True)
        ]
    reading.calls = theirs.calls
    if reading.text and not theirs.text:  # `mend` kept it from pydantic-ai
        parts: list[ModelResponsePart] = [*response.parts, TextPart(reading.text)]
        return replace(response, parts=parts)
    if _JOINER in reading.text:
        reading.text = theirs.text
    return response


def _reading_of(response: ModelResponse, asked: str) -> Reading:
    details = response.provider_details or {}
    reading = Reading(response.text or "", response.thinking, usage=details | {"cost": response.usage.cost})
    reading.calls = [tool_call(call.tool_call_id, call.tool_name, call.args) for call in response.tool_calls]
    reading.logprobs = details.get("logprobs") or []
    if response.model_name != asked:  # which pydantic-ai fills in where the reply has none
        reading.model = response.model_name or None
    reading.reason = str(details.get("finish_reason") or "")
    if response.finish_reason in ("content_filter", "error"):
        reading.refusal = details.get("refusal") or reading.reason or response.finish_reason
    elif response.state == "suspended":
        reading.reason = reading.reason or response.state
    elif response.finish_reason and not says_cut_off(reading.reason):
        reading.reason = response.finish_reason
    return reading


def _has_joiner(reading: Reading) -> bool:
    return any(_JOINER in call.arguments for call in reading.calls)
