"""Once a run has settled it closes all that it opened, whatever goes wrong with one of them."""

import asyncio
import contextlib

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.toolsets import FunctionToolset

import workflow_magics as wf
from tests.support.server import KEY
from workflow_magics.api import outputs
from workflow_magics.runtime.lifecycle import tasks


class Files(FunctionToolset):
    closed = False

    async def __aexit__(self, *_):
        self.closed = True


async def broken(*_):
    raise OSError(f"cannot log out {KEY}")


async def stuck(*_):
    await asyncio.Event().wait()


@pytest.mark.parametrize("close", [broken, stuck])
async def test_a_connection_that_fails_to_close_does_not_keep_the_rest_open(server, monkeypatch, close):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    monkeypatch.setattr(tasks, "GRACE_SECONDS", 0.2)
    real = OpenAIChatModel.__aexit__

    async def close_badly(*arguments):
        await real(*arguments)
        await close()

    monkeypatch.setattr(OpenAIChatModel, "__aexit__", close_badly)
    files = Files([])
    said = r"could not be closed: OSError: cannot log out \[key removed\]"
    with pytest.warns(UserWarning, match=said) if close is broken else contextlib.nullcontext():
        run = await wf.run(lambda: wf.agent("a", tools=[files]), model="loopback", base_url=server.url)
    assert (run.value, files.closed) == ("On a", True)


async def test_a_fault_in_writing_the_report_still_indexes_the_run_and_frees_its_locks(model, monkeypatch):
    faults = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context["exception"]))
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write", lambda *_: 1 / 0)
        first = await wf.run("await agent('a')", model=model, account="team")
    assert ([type(fault) for fault in faults], wf.load(first.path).status) == ([ZeroDivisionError], "completed")
    assert (await wf.run("await agent('a')", model=model, account="team")).replayed == 1
