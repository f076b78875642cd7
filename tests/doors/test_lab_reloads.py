"""A reload of the page loses nothing, in Chromium against a real JupyterLab."""

import json
import re
import threading

import nbformat
import pandas
import pytest
from playwright.sync_api import expect

from tests.support import lab as labs
from tests.support import wheel

pytestmark = pytest.mark.slow

LOAD = "%load_ext workflow_magics"
ITEMS = "notes = await parallel(agent(f'item {n}') for n in range(6))"


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    with labs.started(tmp_path_factory.getbasetemp(), site=wheel.with_extension(tmp_path_factory)) as started:
        yield started


@pytest.fixture
def allowed(server):
    """Lets the server answer, one request for each release."""
    allowed = threading.Semaphore(0)
    server.respond = lambda request: f"On {request.prompt}" if allowed.acquire(timeout=90) else ""
    yield allowed
    allowed.release(100)


def begin(lab, cell):
    lab.write("run.ipynb", LOAD, cell)
    lab.open("run.ipynb")
    lab.command("notebook:run-all-cells", wait=False)
    expect(lab.output(1).get_by_role("button", name="Stop")).to_be_visible()
    return lab.output(1)


def choose_the_store(lab):
    lab.command("workflow-magics:show-runs")
    lab.page.locator(".wm-panel header button").click()
    for folder in (lab.folder.name, "kept"):
        lab.page.locator(".jp-Dialog .jp-DirListing-item", has_text=folder).dblclick()
        expect(lab.page.locator(".jp-Dialog .jp-BreadCrumbs")).to_contain_text(folder)
    lab.page.get_by_role("button", name="Select").click()


def saved_outputs(lab):
    lab.command("docmanager:save")
    return json.dumps(json.loads((lab.folder / "run.ipynb").read_text())["cells"][1]["outputs"])


def test_a_run_that_was_never_saved_goes_on_in_its_cell_takes_an_approval_and_ends_as_the_report(lab, server, allowed):
    view = begin(lab, f"%%workflow --model m --base-url {server.url}\n{ITEMS}\nprint(await wf.approve('Go on?'))")
    lab.reload()
    allowed.release(2)
    expect(view).to_contain_text("2 of 6 calls")
    expect(view.get_by_text("concurrency", exact=True)).to_be_hidden()
    view.get_by_role("button", name="Budget").click()
    expect(view.get_by_text("concurrency", exact=True)).to_be_visible()
    allowed.release(4)
    expect(view).to_contain_text("waiting for approval")
    view.get_by_role("button", name="Approve").click()
    expect(view).to_contain_text(re.compile("completed.*full report.*True", re.DOTALL))
    assert "widget" not in (saved := saved_outputs(lab))
    assert "6 fresh, 0 replayed" in saved


def test_the_cells_that_run_all_had_queued_take_the_place_of_their_old_reports_and_can_be_confirmed(
    lab, server, allowed
):
    flags = f"--model m --base-url {server.url}"
    later = "%%workflow --model sim --confirm --fresh\nreturn await agent('later')"
    lab.write("run.ipynb", LOAD, f"%%workflow {flags}\n{ITEMS}", later, "print(len(notes), 'notes')")
    notebook = nbformat.read(lab.folder / "run.ipynb", 4)
    for cell in notebook.cells[2:]:
        cell.outputs = [nbformat.v4.new_output("stream", text="an old report")]
    nbformat.write(notebook, lab.folder / "run.ipynb")
    lab.open("run.ipynb")
    lab.command("notebook:run-all-cells", wait=False)
    expect(lab.output(1)).to_contain_text("0 of 6 calls")
    lab.reload()
    expect(lab.output(1)).to_contain_text("0 of 6 calls")
    allowed.release(6)
    lab.output(2).get_by_role("button", name="Approve").click()
    expect(lab.output(2)).to_contain_text(re.compile("Approved.*completed.*full report", re.DOTALL))
    expect(lab.output(2)).not_to_contain_text("an old report")
    expect(lab.output(3)).to_have_text("6 notes")


def test_a_background_run_that_ended_while_the_page_was_closed_is_its_report(lab, server, allowed):
    view = begin(lab, f"%%workflow --model m --base-url {server.url} --background\n{ITEMS}")
    assert "widget" in saved_outputs(lab)
    address = lab.page.evaluate("jupyterapp.shell.currentWidget.context.path")
    lab.page.goto("about:blank")
    allowed.release(6)
    while not list(lab.folder.glob("workflow-runs/*/result.json")):
        lab.page.wait_for_timeout(50)
    lab.reload(address)
    expect(view).to_contain_text(re.compile("completed.*full report", re.DOTALL))
    assert "widget" not in saved_outputs(lab)


def test_the_panel_answers_an_approval_and_a_lost_kernel_leaves_a_pointer_to_the_record(lab):
    view = begin(lab, "%%workflow\nprint('answer', await wf.approve('Delete <b>all</b>?'))\nawait wf.approve('More?')")
    lab.command("docmanager:save")
    lab.reload()
    expect(view.get_by_role("alert")).to_contain_text("Delete <b>all</b>?")
    expect(lab.page.locator(".wm-status")).to_contain_text("1 waiting for you")
    lab.command("workflow-magics:show-runs")
    approval = lab.page.get_by_role("group", name="Approval")
    expect(approval).to_contain_text("Delete <b>all</b>?")
    approval.get_by_role("button", name="Reject").click()
    expect(view).to_contain_text("answer False")
    expect(view.get_by_role("alert")).to_contain_text("More?")
    lab.shut_down_kernels()
    lab.reload()
    expect(view).to_contain_text(re.compile(r"was under way .* %workflow show \d{8}-"))


def test_notebook_7_keeps_a_run_through_a_reload_and_has_its_progress_approvals_and_report(lab, server, allowed):
    flags = f"--model m --base-url {server.url} --price 1000/0 --store kept --confirm"
    cell = f"%%workflow {flags}\n{ITEMS}\nawait wf.approve('Go on?')"
    (lab.folder / "kept").mkdir()
    lab.write("run.ipynb", LOAD, cell)
    lab.open_in_notebook_7("run.ipynb")
    lab.command("notebook:run-all-cells", wait=False)
    choose_the_store(lab)
    row = lab.page.locator(".wm-run")
    expect(row).to_contain_text(re.compile("waiting for approval · not started.*concurrency 4.*with this budget"))
    row.get_by_role("button", name="Approve").click()
    expect(lab.output(1)).to_contain_text("0 of 6 calls")
    lab.reload()
    allowed.release(2)
    expect(lab.output(1)).to_contain_text("2 of 6 calls")
    lab.command("workflow-magics:show-runs")
    expect(row).to_contain_text(re.compile(r"run · item 0.*2 of 6 calls.*about \$0.036 in all"))
    allowed.release(4)
    row.get_by_role("button", name="Approve").click()
    expect(lab.output(1)).to_contain_text(re.compile("completed.*full report", re.DOTALL))
    row.locator(".wm-run-open").click()
    expect(lab.page.frame_locator(".wm-viewer iframe").locator("#rows")).to_contain_text("On item 5")


def test_a_chosen_store_outlasts_a_switch_and_a_reload_and_the_status_bar_follows_run_fresh(lab, server):
    page, names = lab.page, lab.page.locator(".wm-run-name")
    flags = f"--model m --base-url {server.url} --price 1000/0 --store kept --name stored"
    lab.write("run.ipynb", LOAD, f"%%workflow {flags}\nawait parallel([agent('a'), agent('b')])")
    lab.write("other.ipynb", "")
    lab.open("run.ipynb")
    lab.command("notebook:run-all-cells")
    choose_the_store(lab)
    expect(names).to_have_text(["stored"])

    page.evaluate("jupyterapp.shell.collapseLeft(); jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
    expect(page.locator(".wm-status")).to_have_text(f"/{lab.folder.name}/kept · 0 running · $0.002 today")
    lab.command("workflow-magics:run-fresh")
    expect(page.locator(".wm-status")).to_contain_text("0 running · $0.004 today")

    lab.wait_until_its_state_has("/kept")
    lab.reload(f"{lab.folder.name}/other.ipynb")
    lab.command("workflow-magics:show-runs")
    expect(names).to_have_text(["stored", "stored"])
    page.get_by_role("button", name="Follow the notebook again").click()
    expect(names).to_have_count(0)


def test_without_the_extension_a_saved_view_still_ends_as_the_report(lab, server, allowed):
    lab.page.route(re.compile("/lab/extensions/workflow-magics/"), lambda route: route.abort())
    view = begin(lab, f"%%workflow --model m --base-url {server.url}\n{ITEMS}")
    lab.command("docmanager:save")
    lab.reload()
    expect(view).to_contain_text(re.compile("4 running|Loading widget"))
    lab.page.wait_for_timeout(4000)  # Lab waits three seconds for a busy kernel before it asks for any widget
    assert not lab.page.evaluate("jupyterapp.hasPlugin('workflow-magics:reloads')")
    allowed.release(6)
    expect(view).to_contain_text(re.compile("completed.*full report", re.DOTALL))
    expect(view.get_by_role("button")).to_have_count(0)


REVIEW = """import workflow_magics as wf
rows = [{"text": f"<img src=x onerror=alert(1)> ={n}+$1 or $2", "answer": "bugs"} for n in range(40)]
review = wf.review(rows, "gold.csv", choice=["billing", "bugs", "shipping"])
review"""
KEYS = {"bugs": ["Enter"], "billing": ["1"], "shipping": [*"ship", "Enter"]}


def test_a_review_by_keyboard_alone_loses_nothing_to_a_reload_or_a_restart(lab):
    verdicts = [list(KEYS)[n * n % 7 % 3] for n in range(40)]
    keyboard, view = lab.page.keyboard, lab.page.locator(".wf-review")

    def run_and_give(first, last):
        keyboard.press("ControlOrMeta+Enter")
        expect(view.get_by_role("textbox")).to_be_focused()
        for number in range(first, last):
            expect(view).to_contain_text(f"<img src=x onerror=alert(1)> ={number}+$1 or $2")
            for key in KEYS[verdicts[number]]:
                keyboard.press(key)
        expect(view).to_contain_text(f"{last} of 40 rows reviewed")

    lab.write("review.ipynb", REVIEW)
    lab.open("review.ipynb")
    run_and_give(0, 25)
    lab.reload()
    expect(view).to_contain_text(re.compile(r"25 of 40 rows reviewed.*=25\+"))  # no key counts until the row shows
    (lab.folder / ".gold.csv.draft").mkdir()  # so that the file cannot be written
    lab.page.evaluate("performance.now = () => 1e9")  # so that the next key is sure to come at once
    view.get_by_role("textbox").press("1")
    expect(view).to_contain_text(re.compile(r"25 of 40 rows reviewed.*That was not saved.*=25\+"))
    (lab.folder / ".gold.csv.draft").rmdir()
    view.get_by_role("textbox").press("2")  # which was meant for the row after
    lab.page.evaluate("delete performance.now")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(view.get_by_role("alert")).to_contain_text("The kernel has gone. Every verdict is saved")
    keyboard.press("Escape")
    expect(lab.cell(0)).to_be_focused()
    run_and_give(25, 40)
    for key in ("ArrowLeft", "ArrowLeft", "Enter", "Delete"):
        keyboard.press(key)
    expect(view).to_contain_text("39 of 40 rows reviewed")
    assert list(pandas.read_csv("gold.csv").gold.fillna("")) == [*verdicts[:39], ""]

    lab.command("docmanager:save")
    lab.shut_down_kernels()
    lab.open("review.ipynb", kernel=False)
    expect(lab.output(0)).to_have_text("The verdicts are in gold.csv. To go on reviewing, run this cell again.")
