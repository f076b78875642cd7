"""A model server on the loopback address, which keeps connections open and costs little CPU."""

import asyncio
import base64
import contextlib
import functools
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks.probes.work import ANSWER, DIMENSIONS

Respond = Callable[[bytes], bytes]


def ok(reply: dict[str, Any]) -> bytes:
    body = json.dumps(reply)
    return f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


def completion(sent: int, received: int, finish_reason: str, **said: Any) -> bytes:
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": ANSWER} | said}
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    envelope = {"id": "completion", "object": "chat.completion", "created": 1, "model": "loopback"}
    return ok(envelope | {"choices": [choice], "usage": usage})


def embeddings(body: bytes) -> bytes:
    return _vectors(len(json.loads(body)["input"]))


@functools.cache
def _vectors(texts: int) -> bytes:
    vector = base64.b64encode(b"\x11\x22\x33\x3c" * DIMENSIONS).decode()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(texts)]
    usage = {"prompt_tokens": 12 * texts, "total_tokens": 12 * texts}
    return ok({"object": "list", "model": "loopback", "data": data, "usage": usage})


@dataclass
class Billing:
    """Replies with as many tokens as the prompt's first word asks for, and bills them at 1/5."""

    bills: list[tuple[float, bool]] = field(default_factory=list)  # USD, and whether the reply was cut off

    def __call__(self, body: bytes) -> bytes:
        request: dict[str, Any] = json.loads(body)
        prompt = request["messages"][-1]["content"]
        sent, wanted = len(prompt) // 4, int(prompt.split()[0])
        received = min(wanted, request.get("max_tokens") or wanted)
        self.bills.append(((sent + 5 * received) / 1e6, received < wanted))
        return completion(sent, received, "length" if received < wanted else "stop")


@dataclass
class Outage:
    """Is down for `seconds` once it has answered some requests. By turns it then gives a 502 and hangs up."""

    after_answers: int
    seconds: float
    respond: Billing = field(default_factory=Billing)
    turned_away: int = 0
    _back_at: float | None = None

    def __call__(self, body: bytes) -> bytes:
        if self._back_at is None and len(self.respond.bills) >= self.after_answers:
            self._back_at = time.monotonic() + self.seconds
        if self._back_at is None or time.monotonic() >= self._back_at:
            return self.respond(body)
        self.turned_away += 1
        if self.turned_away % 2:
            return b"HTTP/1.1 502 Bad Gateway\r\ncontent-length: 0\r\n\r\n"
        raise ConnectionResetError


@contextlib.contextmanager
def serving(seconds: float, respond: Respond) -> Iterator[str]:
    """Answers each request after `seconds`, from a thread. Gives the base URL."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                await asyncio.sleep(seconds)
                writer.write(respond(body))

    with asyncio.Runner() as runner:
        server, done = runner.run(asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)), asyncio.Event()
        thread = threading.Thread(target=runner.run, args=(done.wait(),))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        finally:
            runner.get_loop().call_soon_threadsafe(done.set)
            thread.join()
            server.close()
