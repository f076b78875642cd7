import pytest

from tests.batches.jobs import ANTHROPIC, OPENAI
from tests.support.server import KEY


@pytest.fixture
def server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    return server


@pytest.fixture(params=[OPENAI, pytest.param(ANTHROPIC, marks=pytest.mark.slow)], ids=["openai", "anthropic"])
def vendor(request, server):
    return request.param
