"""The Lab extension as the wheel installs it, in Chromium against a real JupyterLab under a base URL."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

import workflow_magics as wf
from tests.support import lab as labs
from tests.support import wheel
from tests.support.clock import run_virtually

pytestmark = pytest.mark.slow

LOAD = "%load_ext workflow_magics"
HOSTILE = "<img src=x onerror=alert(1)>"
RUNS_ROUTE = re.compile(r"/user/a/workflow-magics/runs\?")
COUNT_REQUESTS = """() => {
    const settings = jupyterapp.serviceManager.serverSettings, {fetch} = settings;
    settings.fetch = request => (window.asked += request.url.includes("/workflow-magics/"), fetch(request));
}"""
# A click that was already on its way when the first question went, and the second took its place.
CLICK_WHAT_MOVES_UP = """() => {
    const [first, second] = document.querySelectorAll(".wm-approve");
    const watcher = new MutationObserver(() => {
        if (!first.isConnected) {
            watcher.disconnect();
            second.click();
            window.clicked = true;
        }
    });
    watcher.observe(document.querySelector(".wm-panel"), {childList: true, subtree: true});
}"""


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory):
    site = wheel.with_extension(tmp_path_factory)
    with labs.started(tmp_path_factory.getbasetemp(), base_url="/user/a", site=site) as started:
        yield started


def finished(**options):
    with ThreadPoolExecutor() as threads:  # this thread's loop is Playwright's
        return threads.submit(run_virtually, wf.run("await agent('hello')", model="sim", **options)).result()


def brightness(locator, of="color"):
    return int(re.findall(r"\d+", locator.evaluate(f"node => getComputedStyle(node).{of}"))[0])


def test_a_run_appears_is_followed_and_stopped_from_the_panel_and_its_report_outlives_a_reload(lab, server):
    allowed = threading.Semaphore(0)
    server.respond = lambda request: server.hold() if request.prompt != "item 0" else allowed.acquire() and HOSTILE
    page, keyboard = lab.page, lab.page.keyboard
    lab.write(
        "run.ipynb",
        LOAD,
        f"%%workflow --model m --base-url {server.url} --price 100000/0 --name '{HOSTILE}'\n"
        "await parallel(agent(f'item {n}') for n in range(4))",
    )
    try:
        lab.open("run.ipynb")
        lab.from_palette("Show Workflow Runs")
        panel, status = page.get_by_role("region", name="Workflow runs"), page.locator(".wm-status")
        expect(panel).to_contain_text("No runs in this folder yet.")
        lab.command("notebook:run-all-cells", wait=False)
        expect(panel.get_by_role("listitem")).to_contain_text("running · 4 started")
        expect(status).to_contain_text("4 running")

        panel.get_by_role("button", name=re.compile("running")).click()
        report = page.frame_locator(".wm-viewer iframe").locator("body")
        expect(report).to_contain_text("item 3")
    finally:
        allowed.release()
    expect(report.get_by_text(HOSTILE)).not_to_have_count(1)  # the name, and now the answer too
    expect(status).to_contain_text("3 running · at least $0.60 today")

    lab.command("workflow-magics:show-runs")
    expect(panel.get_by_role("searchbox")).to_be_focused()
    expect(panel.get_by_role("button", name="Stop")).to_be_enabled()
    for key in ("ArrowDown", "Tab", "Enter"):
        keyboard.press(key)
    expect(panel.get_by_role("button", name=re.compile("cancelled"))).to_be_focused()
    expect(report).to_contain_text("Stop was pressed in the runs panel")
    expect(status).to_contain_text("0 running")
    assert len(server.requests) == 4

    with page.expect_response(
        lambda got: got.request.method == "PUT" and "workflow-magics-run:" in got.request.post_data
    ):
        page.evaluate("jupyterapp.shell.collapseLeft()")
    page.reload()
    expect(report).to_contain_text("Stop was pressed in the runs panel")
    expect(page.get_by_role("tab", name=HOSTILE)).to_be_visible()
    lab.command("workflow-magics:show-runs")
    expect(panel).to_contain_text(HOSTILE)
    assert page.locator("img[src=x]").count() + report.locator("img").count() == 0


def test_a_cell_is_inserted_given_a_budget_and_run_fresh_by_keyboard(lab):
    page, keyboard = lab.page, lab.page.keyboard
    lab.write("budget.ipynb", "plain = 1")
    lab.open("budget.ipynb")
    assert not page.evaluate("jupyterapp.commands.isEnabled('workflow-magics:edit-budget')")
    lab.from_palette("Insert Workflow Cell")
    expect(lab.cell(1)).to_contain_text(LOAD)
    lab.command("notebook:run-all-cells")
    expect(lab.output(2)).to_contain_text("4 fresh")
    flags, _, body = lab.source(2).partition("\n")
    assert flags == "%%workflow --model sim --concurrency 4 --max-usd 0.50 -o run"
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 2")

    lab.from_palette("Edit Workflow Budget")
    concurrency = page.get_by_label("--concurrency")
    expect(concurrency).to_be_focused()
    expect(page.get_by_label("--max-usd")).to_have_value("0.50")
    concurrency.fill("0")
    keyboard.press("Tab")
    keyboard.type("1,000")
    keyboard.press("Enter")
    expect(concurrency).to_be_focused()
    expect(concurrency).to_have_accessible_description(re.compile("--concurrency must be a whole number"))
    assert lab.source(2).startswith(flags)
    concurrency.fill("2")
    keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    edited = f"%%workflow --model sim --concurrency 2 --max-usd 0.50 -o run --total-agents 1,000\n{body}"
    assert lab.source(2) == edited

    lab.from_palette("Edit Workflow Budget")
    concurrency.fill("9")
    expect(page.get_by_label("The new flags line")).to_contain_text("--concurrency 9")
    keyboard.press("Escape")
    lab.from_palette("Run Workflow Cell Fresh")
    expect(lab.cell(2).locator(".jp-InputPrompt")).to_have_text("[4]:")
    run = wf.load(store="workflow-runs", run=max(each.name for each in lab.folder.glob("workflow-runs/2*")))
    assert (run.fresh, run.replayed, run.budget["concurrency"], run.budget["totalAgents"]) == (4, 0, 2, 1000)
    expect(lab.output(2)).to_contain_text("--fresh")
    assert lab.source(2) == edited


def test_a_click_acts_on_the_cell_and_the_question_that_it_was_aimed_at(lab, server):
    page, flags = lab.page, f"%%workflow --model m --base-url {server.url}"
    asking = "%%workflow --background --name {0}\nawait wf.approve('{0}?')".format
    lab.write("aim.ipynb", LOAD, f"{flags}\nawait agent('dear')", f"{flags}\nawait agent('cheap')", *map(asking, "AB"))
    lab.open("aim.ipynb")
    lab.command("notebook:run-all-cells")
    page.evaluate("jupyterapp.shell.currentWidget.content.activeCellIndex = 1")
    fresh = page.get_by_role("menuitem", name="Run Workflow Cell Fresh")
    lab.cell(0).locator(".cm-line").last.click(button="right")
    expect(page.get_by_role("menuitem", name="Copy Cell")).to_be_visible()
    expect(fresh).to_be_hidden()
    page.keyboard.press("Escape")
    lab.cell(2).locator(".cm-line").last.click(button="right")
    fresh.click()
    expect(lab.output(2)).to_contain_text("--fresh")
    server.wait_until(lambda: len(server.requests) >= 3)  # the card shows before the request is sent
    assert [request.prompt for request in server.requests] == ["dear", "cheap", "cheap"]

    lab.command("workflow-magics:show-runs")
    questions, approve = page.get_by_role("group", name="Approval"), page.locator(".wm-approve").first
    expect(questions).to_contain_text(["B?", "A?"])
    aim = approve.bounding_box()
    expect(page.locator(".wm-approve").last).to_be_enabled()
    page.evaluate(CLICK_WHAT_MOVES_UP)
    approve.click()
    expect(questions).to_have_text([re.compile("^A")])
    expect(approve).to_be_enabled()
    assert (approve.bounding_box(), page.evaluate("clicked")) == (aim, True)
    page.mouse.down(click_count=2)  # the second half of a double click, however late
    page.mouse.up(click_count=2)
    questions.get_by_role("button", name="Reject").click()
    expect(page.locator(".wm-run[data-status=running]")).to_have_count(0)
    asked = [run for run in wf.runs() if run.state.approvals]
    assert {run.name: run.state.approvals[0].answer.approved for run in asked} == {"A": False, "B": True}


def test_a_question_is_answered_in_the_cell_or_the_panel_and_outlives_a_reload(lab):
    page = lab.page
    lab.write(
        "ask.ipynb",
        LOAD,
        "%%workflow --model sim -o run\n"
        f"return [await wf.ask('Which?', choice=['short', {HOSTILE!r}]), await wf.ask('How many?', schema=int),\n"
        "    await wf.ask('Title?'), await wf.ask('Tone?', choice=['dry', 'warm'])]",
    )
    lab.open("ask.ipynb")
    lab.command("notebook:run-all-cells", wait=False)
    view, question = lab.output(1), page.get_by_role("group", name="Question")
    view.get_by_role("button", name=HOSTILE).click()
    expect(view).to_contain_text("Type a whole number.")
    view.get_by_role("textbox").press_sequentially("a dozen")
    view.get_by_role("button", name="Answer").click()
    expect(view).to_contain_text("That was not accepted")
    lab.reload()
    expect(view.get_by_role("textbox")).to_have_value("a dozen")
    lab.command("workflow-magics:show-runs")
    expect(question).to_contain_text("That was not accepted")
    view.get_by_role("textbox").fill("12")
    view.get_by_role("button", name="Answer").click()
    expect(question).to_contain_text("Title?")
    question.get_by_role("textbox").fill("yes")
    page.keyboard.press("Enter")
    question.get_by_role("button", name="warm").click()
    expect(view).to_contain_text("completed")
    assert wf.load().value == [HOSTILE, 12, "yes", "warm"]


def test_the_panel_filters_follows_the_notebook_and_the_theme_and_explains_failures(lab, workspace):
    page = lab.page
    review, _ = finished(name="review"), finished(name="summary")
    finished(name="next door", store="other/workflow-runs")
    lab.write("here.ipynb", "")
    lab.write("other/there.ipynb", "")
    lab.open("here.ipynb", kernel=False)
    page.locator(".wm-status").click()
    panel, names = page.get_by_role("region", name="Workflow runs"), page.locator(".wm-run-name")
    expect(names).to_have_text(["summary", "review"])
    search = panel.get_by_role("searchbox")
    search.fill("nothing")
    expect(panel).to_contain_text("Clear the filter to see all 2.")
    search.fill("rev")
    expect(names).to_have_text(["review"])
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    report = page.frame_locator(".wm-viewer iframe").locator("body")
    expect(report).to_contain_text("SIMULATED")

    assert max(brightness(names), brightness(report)) < 100 < brightness(panel, "backgroundColor")
    ink = report.evaluate("node => getComputedStyle(node).color")
    lab.command("apputils:adaptive-theme")  # off, so that Lab's theme and the system's differ
    page.wait_for_function("!jupyterapp.commands.isToggled('apputils:adaptive-theme')")
    page.evaluate("jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})")
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(report).not_to_have_css("color", ink)
    assert min(brightness(names), brightness(report)) > 100 > brightness(panel, "backgroundColor")

    search.fill("")
    there = {"path": f"{workspace.name}/other/there.ipynb", "kernelPreference": {"shouldStart": False}}
    page.evaluate("async args => { await jupyterapp.commands.execute('docmanager:open', args); }", there)
    expect(names).to_have_text(["next door"])
    lab.wait_until_its_state_has(f'"current": "notebook:{there["path"]}"')
    page.get_by_role("tab", name="review").click()
    expect(names).to_have_text(["summary", "review"])
    lab.wait_until_its_state_has('"current": "workflow-magics-run:')
    page.reload()
    expect(report).to_contain_text("SIMULATED")
    expect(page.get_by_role("tab", name="there.ipynb")).to_be_visible()
    expect(names).to_have_text(["summary", "review"])
    page.get_by_role("tab", name="there.ipynb").click()
    expect(names).to_have_text(["next door"])

    page.route(RUNS_ROUTE, lambda route: route.fulfill(status=404, body="Not Found"))
    expect(panel.get_by_role("alert")).to_contain_text("jupyter server extension enable workflow_magics.server")
    expect(page.locator(".wm-status")).to_have_count(0)
    page.unroute_all()
    panel.get_by_role("button", name="Try again").dispatch_event("click")
    expect(names).to_have_text(["next door"])

    shutil.rmtree(review.path)
    page.get_by_role("tab", name="review").locator(".lm-TabBar-tabCloseIcon").click()
    page.evaluate(
        "run => jupyterapp.commands.execute('workflow-magics:open-run', run)",
        {"folder": workspace.name, "id": review.id},
    )
    expect(page.locator(".wm-viewer").get_by_role("alert")).to_contain_text("It may have been pruned")


def test_polling_rests_while_the_panel_is_hidden(lab):
    """Last, since the page keeps its false clock."""
    page = lab.page
    finished(name="first")
    lab.write("quiet.ipynb", "")
    page.clock.install()
    lab.open("quiet.ipynb", kernel=False)
    lab.command("workflow-magics:show-runs")
    names = page.locator(".wm-run-name")
    expect(names).to_have_text(["first"])
    finished(name="second")
    expect(names).to_have_text(["second", "first"])

    def requests_in_a_minute():
        page.evaluate("window.asked = 0")
        page.clock.run_for(60_000)
        return page.evaluate("asked")

    page.evaluate(COUNT_REQUESTS)
    page.evaluate("jupyterapp.shell.collapseLeft()")
    assert requests_in_a_minute() == 0
    lab.command("workflow-magics:show-runs")
    assert requests_in_a_minute() > 0
