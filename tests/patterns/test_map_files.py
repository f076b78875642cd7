"""`wf.map` with columns of files."""

import random
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import workflow_magics as wf
from tests.support.pictures import files_in, pdf, picture
from workflow_magics.patterns.tables import questions

SIM = wf.Sim(latency=0)


async def mapped(rows, template="Read it", *, run=None, **options):
    tables = []

    async def script():
        tables.append(await wf.map(rows, template, **options))

    return await wf.run(script, **{"model": SIM} | (run or {})), tables and tables[0]


def saved(*colours):
    for colour in colours:
        Path(f"{colour}.png").write_bytes(picture(colour))
    return [f"{colour}.png" for colour in colours]


async def test_each_row_sends_its_own_files_and_one_without_is_skipped(server):
    saved("red")
    cells = [" red.png", None, [pdf(), picture("blue")], "", Image.new("RGB", (40, 30), "green"), []]
    rows = pd.DataFrame({"scan": cells, "logo": [picture("white")] * 6, "n": range(6)})
    _, table = await mapped(rows, "Page {n}", files=["scan", "logo"], run={"model": "own", "base_url": server.url})
    assert list(table.answer.fillna("-")) == ["On Page 0", "-", "On Page 2", "-", "On Page 4", "-"]
    assert set(table.call_cause.dropna()) == {"missing-value"}
    sent = {request.prompt: [data for *_, data in files_in(request.body)] for request in server.requests}
    white = picture("white")
    assert sent == {"Page 0": [picture(), white], "Page 2": [*cells[2], white], "Page 4": [picture("green"), white]}


async def test_only_the_row_whose_file_was_replaced_is_bought_again():
    paths = saved("red", "green", "blue")
    _, before = await mapped(paths, files="item")
    Path("green.png").write_bytes(picture("lime"))
    run, after = await mapped(paths[::-1], files="item")
    assert [(call.files[0].name, call.fresh_because) for call in run.calls if not call.replayed] == [
        ("green.png", "files")
    ]
    assert list(after.answer[::-1].to_numpy() == before.answer) == [True, False, True]


@pytest.mark.slow
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
async def test_a_binary_column_of_another_kind_of_table_is_matched_alike(library):
    module, data = __import__(library), {"scan": [picture("red"), None, pdf()]}
    await mapped(pd.DataFrame(data), files="scan")
    run, _ = await mapped((module.table if library == "pyarrow" else module.DataFrame)(data), files="scan")
    assert (run.fresh, run.replayed) == (0, 2)


@pytest.mark.parametrize(
    ("files", "problem"),
    [
        ("scan", "files: gone.png does not exist. A relative path starts from"),
        ("scans", "has no column 'scans' for its files. Did you mean scan?"),
        ("red.png", "files= names the column that holds the files"),
        ([Path("red.png")], "files= names the column that holds the files"),
    ],
)
async def test_a_bad_last_row_or_column_is_refused_before_any_spend(files, problem):
    run, _ = await mapped(pd.DataFrame({"scan": [*saved("red", "blue"), "gone.png"]}), files=files, concurrency=1)
    assert (run.status, run.calls, problem in run.error) == ("error", [], True)


async def test_a_row_that_its_function_skips_needs_no_file():
    rows = pd.DataFrame({"scan": [*saved("red"), "gone.png"]})
    run, _ = await mapped(rows, lambda row: "Read it" if Path(row.scan).exists() else None, files="scan")
    assert (run.status, run.fresh) == ("completed", 1)


async def test_past_the_rows_that_are_checked_first_a_bad_file_fails_its_row_alone(monkeypatch):
    paths = saved("red", "green")
    await mapped(paths[1:], files="item")
    monkeypatch.setattr(questions, "CHECKED", 1)
    run, table = await mapped([paths[0], "gone.png", paths[1]], files="item")
    assert (list(table.call_cause.fillna("")), run.fresh, run.replayed) == (["", "bad-row", ""], 1, 1)


@pytest.mark.slow
async def test_only_files_in_flight_are_in_memory_and_a_rerun_adds_no_copy(server):
    def forget(_):
        server.requests.clear()
        return "Read"

    server.respond, paths = forget, [f"{number}.png" for number in range(150)]
    for path in paths:
        Image.frombytes("L", (448, 448), random.Random(path).randbytes(448**2)).save(path, compress_level=0)
    options = {"files": "item", "run": {"model": "own", "base_url": server.url, "concurrency": 2}}
    await mapped(paths[:1], "Load the client", **options)
    tracemalloc.start()
    try:
        run, _ = await mapped(paths, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    again, _ = await mapped(paths, **options)
    stored = {path.stat().st_ino for path in Path("workflow-runs").rglob("*.png")}
    assert (run.fresh, again.replayed, len(stored)) == (150, 150, 150)
    assert peak < 150 * 448**2 / 3
