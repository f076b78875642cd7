import pytest

from tests.batches.jobs import ANTHROPIC, OPENAI
from tests.conftest import _point_vendors_at
from tests.support.batches import BatchServer
from tests.support.server import KEY
from workflow_magics.providers.batches import tracking
from workflow_magics.runtime.batches import following


@pytest.fixture
def server(monkeypatch, workspace):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(workspace))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setattr(following, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(tracking, "ARRIVAL_SECONDS", 0.1)
    with BatchServer().serving() as serving:
        _point_vendors_at(serving, monkeypatch)
        yield serving


@pytest.fixture(params=[OPENAI, pytest.param(ANTHROPIC, marks=pytest.mark.slow)], ids=["openai", "anthropic"])
def vendor(request, server):
    return request.param
