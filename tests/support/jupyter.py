"""A real Jupyter Server with our extension, on the loopback address. In this process, so that a test can watch it."""

import asyncio
import contextlib
import http.client
import json
import secrets
import threading
from concurrent.futures import Future
from urllib.parse import urlencode

from jupyter_server.auth import Authorizer
from jupyter_server.serverapp import ServerApp
from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from traitlets.config import Config

BASE_URL = "/user/a/"


class _Rules(Authorizer):
    denied = None

    def is_authorized(self, handler, user, action, resource):
        return (action, resource) != self.denied


class _Embedded(ServerApp):
    def init_signal(self):
        """Signals are pytest's."""


class Jupyter:
    def __init__(self, app, port):
        self.rules, self._token, self._port = app.authorizer, app.identity_provider.token, port

    def ask(self, method, route, body=None, *, token=None, **query):
        """The status, and the answer as JSON if it is that."""
        headers = {"Authorization": f"token {token or self._token}"} if token != "" else {}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            content = None if body is None else json.dumps(body)
            connection.request(method, f"{BASE_URL}{route}?{urlencode(query)}", content, headers)
            response = connection.getresponse()
            is_json = response.getheader("content-type", "").startswith("application/json")
            return response.status, (json.loads if is_json else bytes.decode)(response.read())


@contextlib.contextmanager
def started(root):
    config = Config(
        IdentityProvider={"token": secrets.token_hex(16)},
        ServerApp={
            "root_dir": str(root),
            "base_url": BASE_URL,
            "ip": "127.0.0.1",
            "authorizer_class": _Rules,
            "log_level": "CRITICAL",
            "jpserver_extensions": {"workflow_magics.server": True},
            "reraise_server_extension_failures": True,
        },
    )
    ready, done = Future(), Future()

    async def serve():
        try:
            app = _Embedded(config=config)
            app.initialize([], find_extensions=False, new_httpserver=False)
        except Exception as error:
            return ready.set_exception(error)
        server, sockets = HTTPServer(app.web_app), bind_sockets(0, "127.0.0.1")
        server.add_sockets(sockets)
        ready.set_result(Jupyter(app, sockets[0].getsockname()[1]))
        await asyncio.wrap_future(done)
        server.stop()
        return await server.close_all_connections()

    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield ready.result()
    finally:
        done.set_result(None)
        thread.join()
