"""`sim` behind an agent. It answers each request in the protocol that it came in, and never asks for a tool."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workflow_magics.answers.contracts import TEXT, Contract
from workflow_magics.budget.characters import estimated_tokens
from workflow_magics.budget.usage import Usage
from workflow_magics.providers.base import Conversation, Prompt, Turn
from workflow_magics.providers.gateway.base import Job
from workflow_magics.providers.gateway.server import Incoming, Response, json_response
from workflow_magics.providers.http.dialects import CHAT, DIALECTS, RESPONSES, Json, as_object, as_objects, text_of
from workflow_magics.providers.local.sim import SimProvider


def simulation(sim: SimProvider, job: Job, text: str, schema: Json | None) -> Conversation:
    """Begins one simulated request. It fits the schema that the agent asks for, or else the contract that it quotes."""
    contract = job.prompt.contract
    if schema:
        contract = Contract()
        contract.sample = schema
    elif contract.instruction not in text:
        contract = TEXT
    return sim.open(Prompt(text, contract), *job.seed)


def as_written(turn: Turn) -> str:
    return turn.answer if isinstance(turn.answer, str) else json.dumps(turn.answer)


class Simulating:
    """Stands in for a `Forwarding`."""

    cut_off_at = None

    def __init__(self, incoming: Incoming, sim: SimProvider, job: Job) -> None:
        self._dialect, self._body = DIALECTS[incoming.route], incoming.body
        said = incoming.body.get("messages") or incoming.body.get("input")
        texts = [text_of(each.get("content")) for each in as_objects(said) if each.get("role") == "user"]
        self._simulation = simulation(sim, job, texts[-1] if texts else text_of(said), _schema_in(incoming.body))
        self.bound = self._simulation.bound(None)
        self.response: Response | None = None

    async def send(self, limit: int | None) -> Turn:
        turn = await self._simulation.send(None, limit)
        write = {CHAT: _completion, RESPONSES: _response}.get(self._dialect, _message)
        whole, *events = write(as_written(turn), turn.usage or Usage(0, 0))
        if self._body.get("stream"):
            if self._dialect is CHAT and not as_object(self._body.get("stream_options")).get("include_usage"):
                events.pop()
            stream = "".join(map(_event, events)) + "data: [DONE]\n\n" * (self._dialect is CHAT)
            self.response = Response(200, {"content-type": "text/event-stream"}, stream.encode())
        else:
            self.response = json_response(200, whole)
        return replace(turn, answer=as_written(turn))


def free_answer(incoming: Incoming) -> Response:
    """Lists the one model, or counts a request's tokens as `sim` would."""
    if incoming.route == "models":
        return json_response(200, {"object": "list", "data": [{"id": "sim", "object": "model", "type": "model"}]})
    return json_response(200, {"input_tokens": estimated_tokens(len(incoming.content))})


def _schema_in(body: Json) -> Json | None:
    formats = (as_object(body.get(name)) for name in ("response_format", "text", "output_config"))
    schemas = (as_object(each.get("json_schema") or each.get("format")).get("schema") for each in formats)
    return next(filter(None, map(as_object, schemas)), None)


def _event(data: Json) -> str:
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


# Each of these yields a whole reply, and then the events that stream it.


def _completion(text: str, usage: Usage) -> Iterator[Json]:
    counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    envelope = {"id": "sim", "object": "chat.completion", "created": 0, "model": "sim"}
    message, ending = {"role": "assistant", "content": text}, {"index": 0, "finish_reason": "stop"}
    used = {"usage": counts | {"total_tokens": usage.tokens}}
    yield envelope | {"choices": [ending | {"message": message}]} | used
    envelope["object"] = "chat.completion.chunk"
    yield envelope | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]}
    yield envelope | {"choices": [ending | {"delta": {}}]}
    yield envelope | {"choices": []} | used


def _response(text: str, usage: Usage) -> Iterator[Json]:
    part: Json = {"type": "output_text", "text": text, "annotations": []}
    item: Json = {"type": "message", "id": "msg_sim", "role": "assistant", "status": "completed", "content": [part]}
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens, "total_tokens": usage.tokens}
    envelope: Json = {"id": "resp_sim", "object": "response", "created_at": 0, "model": "sim", "tools": []}
    yield (whole := envelope | {"status": "completed", "output": [item], "usage": counts})
    events: dict[str, Json] = {
        "created": {"response": envelope | {"status": "in_progress", "output": []}},
        "output_item.added": {"item": item | {"content": []}},
        "content_part.added": {"part": part | {"text": ""}},
        "output_text.delta": {"delta": text, "logprobs": []},
        "output_item.done": {"item": item},
        "completed": {"response": whole},
    }
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    for number, (name, event) in enumerate(events.items()):
        yield {"type": f"response.{name}", "sequence_number": number} | place | event


def _message(text: str, usage: Usage) -> Iterator[Json]:
    counts = {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
    envelope: dict[str, Any] = {
        "id": "msg_sim",
        "type": "message",
        "role": "assistant",
        "model": "sim",
        "usage": counts,
    }
    yield envelope | {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}
    yield {"type": "message_start", "message": envelope | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts}
    yield {"type": "message_stop"}
