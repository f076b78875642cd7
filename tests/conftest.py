import asyncio
import gc
import inspect
import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.support import journals
from tests.support import kernel as kernels
from tests.support.batches import BatchServer
from tests.support.clock import run_virtually
from tests.support.models import Fake
from tests.support.server import KEY, Server
from workflow_magics.api import lookup
from workflow_magics.providers.batches import tracking
from workflow_magics.runtime.batches import following

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
    phases=set(Phase) - {Phase.explain},  # which takes minutes when each example is a whole run
    report_multiple_bugs=False,
)
settings.load_profile("seeded")

_NOT_INHERITED = re.compile(
    r"(WORKFLOW|OPENAI|ANTHROPIC|GOOGLE|OLLAMA|LOGFIRE|OTEL)_|.*_(API_KEY|PROXY)$", re.IGNORECASE
)


def pytest_collection_modifyitems(items):
    """The files that mostly wait go first, so that the quick ones can fill in around them."""
    slow = ("lab_panel", "notebooks", "lab", "crashes", "real_model", "cell", "approvals", "cluster", "benchmarks")
    first = {f"test_{name}": rank for rank, name in enumerate(slow)}
    items.sort(key=lambda item: first.get(item.path.stem, len(slow)))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all that the test files imported


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """An async test runs on the virtual clock, unless it talks to the server."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    (asyncio.run if "server" in pyfuncitem.fixturenames else run_virtually)(_strictly(test(**arguments)))
    return True


async def _strictly(test):
    """The loop would only log an exception in a callback."""
    unhandled = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unhandled.append(context))
    await test
    assert not unhandled


@pytest.fixture(scope="session", autouse=True)
def sealed_environment(tmp_path_factory):
    """No test sees a real key or the user's settings, and a vendor's name leads to a server of ours."""
    home = tmp_path_factory.mktemp("home")
    # A shell's background job ignores SIGINT, and so would every program that a test starts and then interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.MonkeyPatch.context() as patch, Server().serving() as decoy:
        for name in filter(_NOT_INHERITED.match, list(os.environ)):
            patch.delenv(name)
        for name in ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
            patch.setenv(name, str(home / name.lower()))
        _point_vendors_at(decoy, patch)
        yield
    assert not decoy.requests, "a test reached for a vendor without the server fixture"


def _point_vendors_at(server, patch):
    patch.setenv("OPENAI_BASE_URL", server.url)
    patch.setenv("OLLAMA_BASE_URL", server.url)
    patch.setenv("ANTHROPIC_BASE_URL", server.root)
    patch.setenv("GOOGLE_GEMINI_BASE_URL", server.root)


@pytest.fixture(autouse=True)
def workspace(request, tmp_path, monkeypatch):
    """Each test works in a folder of its own, and every journal that it leaves there is checked."""
    monkeypatch.chdir(tmp_path)
    live = set(lookup.live())
    yield tmp_path
    assert not set(lookup.live()) - live, "the test left a run live, which a later `cancel` would find"
    if not request.node.get_closest_marker("torn_journal"):
        for journal in filter(Path.is_file, tmp_path.rglob("journal.jsonl")):
            journals.check(journal)


@pytest.fixture
def server(request, monkeypatch, workspace):
    """A model's server. For a test with "batch" in its path or its name, it takes batches too."""
    # It speaks plain HTTP, and reading the system's certificates would take most of the time of each new client.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(workspace))
    monkeypatch.setattr(following, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(tracking, "ARRIVAL_SECONDS", 0.1)
    with (BatchServer if "batch" in request.node.nodeid else Server)().serving() as serving:
        _point_vendors_at(serving, monkeypatch)
        yield serving


@pytest.fixture(params=["openai-chat:loopback", "openai:loopback", "anthropic:loopback"])
def client(request, server, monkeypatch):
    """The name of a model on the server, for each of the three real clients."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return request.param


@pytest.fixture
def model():
    return Fake()


@pytest.fixture(scope="session")
def shared_kernel(tmp_path_factory):
    with kernels.started(tmp_path_factory.mktemp("kernel")) as started:
        yield started


@pytest.fixture
def kernel(shared_kernel, workspace):
    """A kernel with nothing in its namespace, whose default model answers at once."""
    shared_kernel.ok(
        "__import__('gc').freeze()\n"  # %reset collects twice, which is slow once the SDKs are loaded
        f"%reset -f\n%cd -q {workspace}\n"
        "_sim = __import__('workflow_magics').Sim(latency=0, reply=str.upper)\n"
        "%workflow defaults --reset --model $_sim"
    )
    return shared_kernel


@pytest.fixture
def own_kernel(workspace):
    """For a test that restarts its kernel, or changes it for good."""
    with kernels.started(workspace) as started:
        yield started
