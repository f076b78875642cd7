"""Chat-completions servers on the loopback address, which keep connections open."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from benchmarks.probes.work import ANSWER

Respond = Callable[[bytes], bytes]


def completion(sent: int, received: int, finish_reason: str = "stop") -> bytes:
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", "content": ANSWER}}
    usage = {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
    envelope = {"id": "completion", "object": "chat.completion", "created": 1, "model": "loopback"}
    body = json.dumps(envelope | {"choices": [choice], "usage": usage})
    return f"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


_AT_ONCE = completion(9, 1)


@dataclass
class Billing:
    """Replies after `seconds` with as many tokens as the prompt's first word asks for, and bills them at 1/5."""

    seconds: float
    bills: list[tuple[float, bool]] = field(default_factory=list)  # USD, and whether the reply was cut off

    def __call__(self, body: bytes) -> bytes:
        request: dict[str, Any] = json.loads(body)
        prompt = request["messages"][-1]["content"]
        sent, wanted = len(prompt) // 4, int(prompt.split()[0])
        received = min(wanted, request.get("max_tokens") or wanted)
        self.bills.append(((sent + 5 * received) / 1e6, received < wanted))
        time.sleep(self.seconds)
        return completion(sent, received, "length" if received < wanted else "stop")


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def serving(respond: Respond = lambda _: _AT_ONCE) -> Iterator[str]:
    """Gives its base URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            self.wfile.write(respond(self.rfile.read(int(self.headers["content-length"]))))

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
