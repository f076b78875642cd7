"""What is measured, and the target that each figure is held to."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks import server
from benchmarks.bench import Bench

PEERS = {"langgraph_send": "LangGraph `Send`", "langgraph_task": "LangGraph `@task`", "dbos_steps": "DBOS"}
LARGE = 10_000
MEDIUM = 1_000


class Line(NamedTuple):
    """One without a target is there for comparison."""

    measure: str
    figure: str
    target: str = ""
    met: bool | None = None


def calls(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    names = list(PEERS) if bench.peers else []
    ours, *theirs = bench.in_turns(*(bench.fresh(system, size) for system in ("ours", *names)))
    peers = dict(zip(names, theirs, strict=True))
    best = min((figures["cpu_us"] for peer, figures in peers.items() if peer.startswith("langgraph")), default=None)
    yield Line(
        f"CPU a call, {size:,} no-op children, all recorded",
        f"{ours['cpu_us']:,.0f} µs, {ours['peak_mb']:.0f} MB",
        "A tenth of LangGraph's best",
        None if best is None else ours["cpu_us"] <= best / 10,
    )
    for peer, figures in peers.items():
        yield Line(f"The same in {PEERS[peer]}", f"{_beside(figures, ours)}, {figures['peak_mb']:.0f} MB")


def replay(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    names = ["langgraph_task", "dbos_steps"] if bench.peers else []
    replays = (bench.replay(system, size) for system in ("ours", *names))
    after_an_edit = bench.replay("ours", size, 1)
    fresh, edited, ours, *peers = bench.in_turns(bench.fresh("ours", size), after_an_edit, *replays)
    share = ours["cpu_us"] / fresh["cpu_us"]
    figure = f"{ours['cpu_us']:,.0f} µs, {share:.0%} of fresh"
    yield Line(f"CPU a call, replaying those {size:,}", figure, "Less than fresh", share < 1)
    for peer, theirs in zip(names, peers, strict=True):
        met = theirs["cpu_us"] >= 10 * ours["cpu_us"]
        yield Line(f"The same in {PEERS[peer]}", _beside(theirs, ours), "At least 10 times ours", met)
    figure = f"{edited['cpu_us']:,.0f} µs, {edited['cpu_us'] / fresh['cpu_us']:.0%} of fresh"
    yield Line("Our replay with its first call edited", figure, "Less than fresh", edited["cpu_us"] < fresh["cpu_us"])


def scale(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    large, huge = bench.in_turns(bench.fresh("ours", size), bench.fresh("ours", size * 10))
    ratio = huge["cpu_us"] / large["cpu_us"]
    figure = f"{huge['cpu_us']:,.0f} µs, {ratio:.2f} times"
    yield Line(f"CPU a call, {size * 10:,} calls against {size:,}", figure, "Within 1.3 times", ratio <= 1.3)
    yield _under(f"Peak memory, {size * 10:,} calls", huge["peak_mb"], 500, "MB")
    yield _under("The same through `pipeline`", bench.once("ours.pipeline", size * 10)["peak_mb"], 500, "MB")


def store(bench: Bench) -> Iterator[Line]:
    runs, folder = bench.size(MEDIUM), bench.folder()
    bench.once("ours.earlier_runs", runs, folder=folder)
    times = bench.once("ours.start", bench.size(100), folder=folder)
    ratio = times["full_ms"] / times["empty_ms"]
    yield Line(
        f"Starting a run after {runs:,} earlier runs",
        f"{times['full_ms']:.1f} ms, {ratio:.2f} times an empty store",
        "Within 1.2 times",
        ratio <= 1.2,
    )
    yield Line("The same against a store of one run", f"{times['full_ms'] / times['one_run_ms']:.2f} times")


def client(bench: Bench) -> Iterator[Line]:
    with server.serving() as url:
        sides = (lambda _, side=side: bench.once(f"client.{side}", bench.size(500), url) for side in ("ours", "bare"))
        ours, bare = (figures["cpu_us"] for figures in bench.in_turns(*sides))
    yield Line(
        "CPU a call through the OpenAI client",
        f"{ours:,.0f} µs, {ours / bare:.2f} times a bare `Agent.run`",
        "At most 1.15 times",
        ours / bare <= 1.15,
    )


def live(bench: Bench) -> Iterator[Line]:
    size = bench.size(MEDIUM)
    figures = bench.best("kernel.live", size)
    share, updates = figures["share_of_ideal"], figures["updates_a_second"]
    measure = f"Throughput, {size:,} calls of 100 ms, widget live"
    yield Line(measure, f"{share:.1%} of the ideal", "At least 95%", share >= 0.95)
    yield Line("Widget updates in the busiest second", f"{updates:.0f}", "At most 10", updates <= 10)


def saved(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    yield _under(f"Growth of the saved notebook, {size:,} calls", bench.once("kernel.saved", size)["kb"], 200, "KB")


def capped(bench: Bench) -> Iterator[Line]:
    size = bench.size(2000)
    with server.serving(server.Billing(seconds=0.5)) as url:
        free = bench.once("capped.job", size, 20, 64, url, None)
        tight = bench.once("capped.job", size, 20, 64, url, round(1.5 * free["cost"], 6))
    speed = free["seconds"] / tight["seconds"]
    measure = f"Speed of {size:,} short rows under a cap of 1.5 times their cost"
    yield Line(measure, f"{speed:.1%} of uncapped", "At least 90%", speed >= 0.9 and tight["answered"] == size)

    size = bench.size(400)
    with server.serving(billing := server.Billing(seconds=0.1)) as url:
        answered = bench.once("capped.job", size, 3000, 16, url, 3 * size * 0.02)["answered"]
    lost = sum(usd for usd, cut_off in billing.bills if cut_off) / sum(usd for usd, _ in billing.bills)
    figure = f"{answered:,.0f} answered, {lost:.1%} of the bill cut off"
    measure = f"{size:,} answers of about 3,000 tokens under a cap of 3 times their cost"
    yield Line(measure, figure, "All, and under 2%", answered == size and lost < 0.02)


def load(bench: Bench) -> Iterator[Line]:
    figures = bench.best("kernel.load")
    yield _under("`%load_ext workflow_magics`", figures["ms"], 300, "ms")
    heavy = figures["heavy_modules"]
    yield Line("Provider SDKs and pandas that it imports", f"{heavy:.0f}", "None", not heavy)


def whatif(bench: Bench) -> Iterator[Line]:
    size = bench.size(MEDIUM)
    yield _under(f"A what-if over {size:,} calls", bench.best("ours.what_if", size)["ms"], 200, "ms")


def explorer(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    figures = bench.best("kernel.explore", folder=bench.records("ours", size))
    yield _under(f"Opening a run of {size:,} calls in the explorer", figures["ms"], 2000, "ms")


def reading(bench: Bench) -> Iterator[Line]:
    size = bench.size(10_000_000)
    figures = bench.once("reading.awkward", size)
    growth = figures["seconds"] / figures["tenth_seconds"]
    yield Line(
        f"Reading the most awkward reply of {size:,} characters",
        f"{figures['seconds']:.1f} s, {growth:.1f} times a tenth of it",
        "Within 15 times",
        growth <= 15,
    )


def _under(measure: str, figure: float, limit: int, unit: str) -> Line:
    return Line(measure, f"{figure:,.0f} {unit}", f"Under {limit:,} {unit}", figure < limit)


def _beside(theirs: dict[str, float], ours: dict[str, float]) -> str:
    return f"{theirs['cpu_us']:,.0f} µs, {theirs['cpu_us'] / ours['cpu_us']:.1f} times ours"


ROWS: dict[str, Callable[[Bench], Iterator[Line]]] = {
    row.__name__: row
    for row in (calls, replay, scale, store, client, capped, live, saved, load, whatif, explorer, reading)
}
