"""One child's messages with a model whose requests may go in a batch."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import cast

from pydantic_ai import messages
from pydantic_ai.models.batch import BatchRequest, BatchResult, BatchResultStatus

from workflow_magics.failures import CannotStart, ChildFailed, Throttled, Unavailable
from workflow_magics.providers.base import Feedback, Prompt, Turn
from workflow_magics.providers.batches.base import BatchApi, BatchConversation, Encoded
from workflow_magics.providers.hosted.chat import Chat, Shared
from workflow_magics.providers.hosted.ways import Way
from workflow_magics.providers.http.wire import Wire
from workflow_magics.records.batches import Line, Result

_LONGEST_ID = "-" * 64
_NOT_RUN = {
    "expired": "its batch expired before the vendor ran it",
    "canceled": "its batch was cancelled before the vendor ran it",
}


class BatchChat(Chat, BatchConversation):
    def __init__(self, shared: Shared, prompt: Prompt, api: BatchApi) -> None:
        super().__init__(shared, prompt)
        self.api = api

    async def encode(self, feedback: Feedback, output_limit: int | None) -> Encoded:
        self._skip_refused_ways()
        model = self._shared.model
        try:
            encoded = await model.batch_encode(self._batch_request(self._with(feedback), output_limit))
        except Exception as error:
            self._failed(error, Wire())
            raise
        return Encoded(encoded.group, encoded.body, model.batch_request_size(encoded), self._ways[0])

    def decode(self, feedback: Feedback, line: Line, result: Result) -> Turn:
        if why := _NOT_RUN.get(result.status):
            raise self._unanswered(why)
        way = cast(Way, line.way)  # another run may have asked in another way than this one would
        self._ways = self._ways[self._ways.index(way) :] if way in self._ways else [way, *self._ways]
        asked, status = self._with(feedback), cast(BatchResultStatus, result.status)
        given = BatchResult(custom_id=line.id, status=status, body=result.body)
        try:
            response = self._shared.model.batch_decode(given, self._batch_request(asked, line.output_limit))
        except Exception as error:  # a reply of the wrong shape can raise anything
            try:
                return self._failed(error, Wire())
            except (CannotStart, Throttled, Unavailable) as failure:  # one line says nothing of the others
                raise self._unanswered(str(failure)) from None
        reply = json.loads(result.body or "{}")
        reply = reply.get("message", reply)  # Anthropic's is inside its result
        wire = Wire(seen=True, model=reply.get("model"), usage=reply.get("usage") or {})
        return self._read(feedback, asked, response, wire, self._within_own(line.output_limit), datetime.now(UTC))

    def _batch_request(self, asked: list[messages.ModelMessage], output_limit: int | None) -> BatchRequest:
        parameters = self._shared.ways.parameters(self._ways[0], self._contract, self._tools)
        if instructions := cast(messages.ModelRequest, asked[-1]).instructions:
            parameters = replace(parameters, instruction_parts=[messages.InstructionPart(content=instructions)])
        limit = self._within_own(output_limit)
        settings = self._limited(limit) if limit else self._settings
        return BatchRequest(
            custom_id=_LONGEST_ID, messages=asked, model_settings=settings, model_request_parameters=parameters
        )

    def _unanswered(self, why: str) -> ChildFailed:
        """Gives the failure of a line that cost nothing. Under `--batch`, `retries` puts it in a later batch."""
        kind = Unavailable if self._shared.billing.batched else ChildFailed
        return kind("provider-error", why, billed=False)
