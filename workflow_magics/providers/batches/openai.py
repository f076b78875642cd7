"""OpenAI's Batch API. A batch names the file that it was made from, which is how a lost one is found."""

import contextlib
import json
from collections.abc import Container, Sequence
from typing import Any

from workflow_magics.providers.batches.api import SUBMISSION_SECONDS, TIMEOUT_SECONDS, VendorApi
from workflow_magics.providers.batches.base import CLOCK_MARGIN_SECONDS, BatchApi, BatchError, Encoded, Progress, Search
from workflow_magics.records.store.batches import Batch, Result

_ROUTE = "/v1/responses"
_ENDED = ("completed", "failed", "expired", "cancelled")
_NOT_RUN = {"expired": Result("expired"), "cancelled": Result("canceled")}


class OpenAIBatches(VendorApi, BatchApi):
    async def upload(self, lines: Sequence[tuple[str, Encoded]]) -> str:
        text = "".join(
            f'{{"custom_id":"{line}","method":"POST","url":"{_ROUTE}","body":{request.body}}}\n'
            for line, request in lines
        )
        with self._asking():
            file = ("batch.jsonl", text.encode())
            return str((await self._client.files.create(file=file, purpose="batch", timeout=SUBMISSION_SECONDS)).id)

    async def create(self, batch: Batch, lines: Sequence[tuple[str, Encoded]]) -> str:
        with self._asking():
            created = await self._client.batches.create(
                input_file_id=batch.upload,
                endpoint=_ROUTE,
                completion_window="24h",
                metadata={"workflow_run": batch.run},
                timeout=TIMEOUT_SECONDS,
            )
            return str(created.id)

    async def search(self, batch: Batch, others: Container[str]) -> Search:
        with self._asking():
            async for listed in self._client.batches.list(limit=100, timeout=TIMEOUT_SECONDS):
                if listed.input_file_id == batch.upload:
                    return Search(listed.id)
                if listed.created_at < batch.sent_at - CLOCK_MARGIN_SECONDS:
                    break
        return Search()

    async def discard(self, batch: Batch) -> None:
        with contextlib.suppress(BatchError), self._asking():  # OpenAI deletes it after 30 days anyway
            await self._client.files.delete(batch.upload, timeout=TIMEOUT_SECONDS)

    async def progress(self, batch_id: str) -> Progress:
        with self._asking():
            batch = await self._client.batches.retrieve(batch_id, timeout=TIMEOUT_SECONDS)
            counts = batch.request_counts
            return Progress(batch.status in _ENDED, counts.completed + counts.failed if counts else 0)

    async def results(self, batch_id: str) -> tuple[dict[str, Result], Result]:
        found: dict[str, Result] = {}
        with self._asking():
            batch = await self._client.batches.retrieve(batch_id, timeout=TIMEOUT_SECONDS)
            for file in filter(None, (batch.error_file_id, batch.output_file_id)):
                content = (await self._client.files.content(file, timeout=TIMEOUT_SECONDS)).content
                found |= {
                    line["custom_id"]: _result(line) for line in map(json.loads, filter(None, content.splitlines()))
                }
            said = "; ".join(error.message or error.code for error in ((batch.errors and batch.errors.data) or ())[:3])
        why = f"the batch was rejected: {said}" if said else "the batch ended with no result for it"
        return found, _NOT_RUN.get(batch.status) or _errored({"message": why})

    async def cancel(self, batch_id: str) -> None:
        with self._asking():
            await self._client.batches.cancel(batch_id, timeout=TIMEOUT_SECONDS)


def _result(line: dict[str, Any]) -> Result:
    if not (response := line.get("response")):
        error = line.get("error") or {}
        return _NOT_RUN.get(str(error.get("code")).removeprefix("batch_")) or _errored(error)
    if 200 <= response["status_code"] < 300:
        return Result("succeeded", json.dumps(response["body"]))
    return Result("errored", json.dumps(response))


def _errored(error: dict[str, Any]) -> Result:
    return Result("errored", json.dumps({"status_code": 500, "body": {"error": error}}))
