"""What is measured, and how each figure is put."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import replies, server
from benchmarks.bench import Bench, Figures, Probe
from benchmarks.probes.shapes import SHAPES

PROTOCOLS = {"chat": "Chat completions", "responses": "Responses", "messages": "Anthropic's messages"}
HTTP_ROWS = 3_000
HTTP_SECONDS = 0.2
LARGE = 10_000
MEDIUM = 1_000


class Line(NamedTuple):
    measure: str
    figure: str


Row = Callable[[Bench], Iterator[Line]]


def http(protocol: str, shape: str, bench: Bench) -> Iterator[Line]:
    size = bench.size(HTTP_ROWS)
    with contextlib.ExitStack() as servers:

        def serve(protocol: str) -> str:
            return servers.enter_context(server.serving(HTTP_SECONDS, replies.answering(protocol, shape)))

        url = serve(protocol)
        others = {"the vendor's client": partial(bench.once, "http.vendor", size, url, protocol, shape)}
        if shape == "text" and bench.curator_python:
            spoken = "chat" if protocol == "responses" else protocol  # it has no backend for Responses
            name = "curator" if spoken == protocol else "curator, on chat completions"
            others[name] = partial(bench.once, "http.curator", size, serve(spoken), spoken, python=bench.curator_python)
        if (protocol, shape) == ("chat", "text"):
            others["bare aiohttp"] = partial(bench.once, "http.bare", size, url)
        ours = partial(bench.once, "http.ours", size, url, protocol, shape)
        yield from _compared(bench, f"{protocol}-{shape}", f"{PROTOCOLS[protocol]}, {shape}", ours, others)


def metered(bench: Bench) -> Iterator[Line]:
    with server.serving(HTTP_SECONDS, replies.answering("chat", "text")) as url:
        ours = partial(bench.once, "http.metered", bench.size(HTTP_ROWS), url)
        yield from _compared(bench, "metered", "A `wf.Metered` function, chat completions, text", ours, {})


def captured(bench: Bench) -> Iterator[Line]:
    size = bench.size(HTTP_ROWS // 2)
    for way, measure in {"pool": "a pool of 64 threads", "gather": "64 tasks"}.items():
        for seconds in (HTTP_SECONDS, 1):
            with server.serving(seconds / bench.shrink, replies.answering("chat", "text")) as url:
                probes = (partial(bench.once, "captured.job", size, url, way, each) for each in (True, False))
                ours, own = bench.in_turns(*probes)
            share = ours["rows_a_second"] / own["rows_a_second"]
            figure = f"{share:.0%} of its own speed, with {ours['cpu_us']:,.0f} µs of CPU a request in place of "
            yield Line(f"Captured code, {measure}, replies after {seconds:g} s", f"{figure}{own['cpu_us']:,.0f}")


def capped(bench: Bench) -> Iterator[Line]:
    size = bench.size(2000)
    with server.serving(0.5, server.Billing()) as url:
        free = bench.once("capped.job", size, 20, 64, url, None)
        tight = bench.once("capped.job", size, 20, 64, url, round(1.5 * free["cost"], 6))
    figure = f"{free['seconds'] / tight['seconds']:.0%} of their uncapped speed, {tight['answered']:,.0f} answered"
    yield Line(f"{size:,} short rows under a cap of 1.5 times their cost", figure)

    size = bench.size(400)
    with server.serving(0.1, billing := server.Billing()) as url:
        answered = bench.once("capped.job", size, 3000, 16, url, 3 * size * 0.02)["answered"]
    lost = sum(usd for usd, cut_off in billing.bills if cut_off) / sum(usd for usd, _ in billing.bills)
    figure = f"{answered:,.0f} answered, {lost:.1%} of the bill lost to cut-offs"
    yield Line(f"{size:,} answers of about 3,000 tokens under an ample cap", figure)


def outage(bench: Bench) -> Iterator[Line]:
    size, seconds = bench.size(2000), bench.size(30)
    measures = {None: f"{size:,} rows through an outage of {seconds} s", 0: "The same with `--retries 0`"}
    for retries, measure in measures.items():
        lost = []
        for cap in (None, 4):  # lost requests are held against it, so it cannot shrink with the rows
            with server.serving(0.1, down := server.Outage(size // 4, seconds)) as url:
                answered = bench.once("capped.job", size, 20, 16, url, cap, retries)["answered"]
            assert len(down.respond.bills) == answered + 1, "it billed for more than the answers and the warm-up"
            lost.append(size - answered)
        yield Line(measure, "{:,.0f} lost with no cap, and {:,.0f} under one".format(*lost))


def calls(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    fresh, replayed, edited = bench.in_turns(
        partial(bench.once, "ours.fresh", size), partial(bench.replay, size), partial(bench.replay, size, edits=1)
    )
    figure = f"{fresh['cpu_us']:,.0f} µs, {fresh['peak_mb']:.0f} MB"
    yield Line(f"CPU a call, {size:,} no-op children, all recorded", figure)
    yield Line(f"CPU a call, replaying those {size:,}", _of_fresh(replayed, fresh))
    yield Line("That replay with its first call edited", _of_fresh(edited, fresh))


def inputs(bench: Bench) -> Iterator[Line]:
    size, rows, folder = bench.size(LARGE), bench.size(1_000_000), bench.folder()
    fresh = bench.once("inputs.table", size, rows, False, folder=folder)
    (replayed,) = bench.in_turns(partial(bench.once, "inputs.table", size, rows, True, folder=folder))
    yield Line(f"CPU a call, replaying {size:,} whose tool reads a table of {rows:,} rows", _of_fresh(replayed, fresh))
    plain, hooked = bench.in_turns(*(partial(bench.once, "inputs.own_files", bench.size(500), on) for on in (0, 1)))
    figure = f"{hooked['cpu_us']:.1f} µs, {hooked['cpu_us'] / plain['cpu_us']:.2f} times that with no hook"
    yield Line("CPU a file, for a kernel's own code under the audit hook", figure)


def million(bench: Bench) -> Iterator[Line]:
    small, size, folder = bench.size(LARGE), bench.size(1_000_000), bench.folder()
    few, many = bench.in_turns(*(partial(bench.once, "large.first_request", n) for n in (small, size)))
    figure = f"{many['ms']:,.0f} ms, {many['ms'] / few['ms']:.2f} times that of {small:,} rows"
    yield Line(f"Time to the first request, `wf.map` over {size:,} rows", figure)
    (before,) = bench.in_turns(partial(bench.once, "large.job", small))
    fresh = bench.once("large.job", size, folder=folder)
    (after,) = bench.in_turns(partial(bench.once, "large.job", small))
    ratio = 2 * fresh["cpu_us"] / (before["cpu_us"] + after["cpu_us"])
    yield Line("Its CPU a row", f"{fresh['cpu_us']:,.0f} µs, {ratio:.2f} times that of {small:,} rows")
    yield Line("Its peak memory, with its table and answers", f"{fresh['peak_mb']:,.0f} MB")
    again = bench.once("large.job", size, True, folder=folder)
    yield Line("Its replay", f"{_of_fresh(again, fresh)}, {again['peak_mb']:,.0f} MB")
    shown = bench.once("large.show", size, folder=folder)
    yield Line("`show` on it, in a new process", f"{shown['seconds']:,.0f} s, {shown['peak_mb']:,.0f} MB")


def store(bench: Bench) -> Iterator[Line]:
    runs, folder = bench.size(5000), bench.folder()
    bench.once("ours.earlier_runs", runs, folder=folder)
    times = bench.once("ours.start", bench.size(100), folder=folder)
    figure = f"{times['full_ms']:.1f} ms, {times['full_ms'] / times['empty_ms']:.2f} times that in an empty store"
    yield Line(f"Starting a run after {runs:,} earlier runs", figure)
    figure = f"{times['account_ms']:.1f} ms, {times['account_ms'] / times['full_ms']:.2f} times that with no account"
    yield Line("The same on the account of all those runs", figure)
    times = bench.once("ours.spend", runs, folder=bench.folder())
    figure = f"{times['ms']:,.0f} ms, or {times['anew_ms']:,.0f} ms from the runs' own folders"
    yield Line(f"`wf.spend` over {runs:,} runs in three stores", figure)


def live(bench: Bench) -> Iterator[Line]:
    size = bench.size(MEDIUM)
    figures = bench.best("kernel.live", size)
    yield Line(f"Throughput, {size:,} calls of 100 ms, widget live", f"{figures['share_of_ideal']:.1%} of the ideal")
    yield Line("Widget updates in the busiest second", f"{figures['updates_a_second']:.0f}")


def saved(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    yield Line(f"Growth of the saved notebook, {size:,} calls", f"{bench.once('kernel.saved', size)['kb']:,.0f} KB")


def load(bench: Bench) -> Iterator[Line]:
    figures = bench.best("kernel.load")
    yield Line("`%load_ext workflow_magics`", f"{figures['ms']:,.0f} ms")
    yield Line("Provider SDKs and pandas that it imports", f"{figures['heavy_modules']:.0f}")


def whatif(bench: Bench) -> Iterator[Line]:
    size = bench.size(MEDIUM)
    yield Line(f"A what-if over {size:,} calls", f"{bench.best('ours.what_if', size)['ms']:,.0f} ms")
    size = bench.size(200_000)
    cpu = bench.once("large.what_if", size)
    figure = f"{cpu['seconds']:,.0f} s, {cpu['seconds'] / cpu['run_seconds']:.0%} of the run's"
    yield Line(f"CPU of a what-if over {size:,} no-op calls", figure)


def explorer(bench: Bench) -> Iterator[Line]:
    size = bench.size(LARGE)
    figures = bench.best("kernel.explore", folder=bench.records(size))
    yield Line(f"Opening a run of {size:,} calls in the explorer", f"{figures['ms']:,.0f} ms")


def reading(bench: Bench) -> Iterator[Line]:
    size = bench.size(10_000_000)
    figures = bench.once("reading.awkward", size)
    figure = f"{figures['seconds']:.1f} s, {figures['seconds'] / figures['tenth_seconds']:.1f} times a tenth of it"
    yield Line(f"Reading the most awkward reply of {size:,} characters", figure)


def embed(bench: Bench) -> Iterator[Line]:
    size = bench.size(100_000)
    with server.serving(0.05, server.embeddings) as url:
        ours, theirs = bench.in_turns(*(partial(bench.once, f"vectors.{who}", size, url) for who in ("ours", "vendor")))
    speed = "{rows_a_second:,.0f} a second, {cpu_us:.0f} µs of CPU each".format_map
    yield Line(f"Embedding {size:,} texts, 250 a request", speed(ours))
    ratio = ours["rows_a_second"] / theirs["rows_a_second"]
    yield Line("The same with the vendor's client", f"{speed(theirs)}. We do {ratio:.2f} times as many")
    figure = f"{ours['rerun_seconds']:.1f} s, and it adds {ours['rerun_share']:.2%} of the vectors' size to the store"
    yield Line("Embedding them again", figure)


def classify(bench: Bench) -> Iterator[Line]:
    size = bench.size(100_000)
    figures = bench.once("vectors.classify", size)
    figure = "{cpu_seconds:,.0f} s of CPU, {peak_mb:,.0f} MB, {asked:.1%} asked, {agreement:.1%} agree"
    yield Line(f"`wf.classify` over {size:,} texts in 50 topics, by TF-IDF", figure.format_map(figures))
    yield Line("The longest that it holds up the loop", f"{figures['stall_seconds']:.1f} s")


def review(bench: Bench) -> Iterator[Line]:
    rows, reviewed = bench.size(100_000), bench.size(500)
    figure = "{seconds:.1f} s to open, {ms:.0f} ms to save a verdict".format_map
    yield Line(
        f"`wf.review` of {rows:,} rows, {reviewed} reviewed", figure(bench.once("review.verdicts", rows, reviewed))
    )


def _compared(
    bench: Bench, row: str, measure: str, ours: Callable[..., Figures], others: dict[str, Probe]
) -> Iterator[Line]:
    """Gives our speed through HTTP beside the others'. When profiles are wanted, it runs ours alone, once."""
    if bench.profiles:
        yield Line(f"{measure}, slowed by the profiler", _speed(ours(str(bench.profiles / f"{row}.prof"))))
        return
    own, *rest = bench.in_turns(ours, *others.values())
    yield Line(measure, _speed(own))
    for name, theirs in zip(others, rest, strict=True):
        ratio = own["rows_a_second"] / theirs["rows_a_second"]
        yield Line(f"The same with {name}", f"{_speed(theirs)}. We do {ratio:.2f} times as many")


def _speed(figures: Figures) -> str:
    return f"{figures['rows_a_second']:,.0f} rows a second, {figures['cpu_us'] / 1000:.2f} ms of CPU each"


def _of_fresh(replayed: Figures, fresh: Figures) -> str:
    return f"{replayed['cpu_us']:,.0f} µs, {replayed['cpu_us'] / fresh['cpu_us']:.0%} of fresh"


HTTP: dict[str, Row] = {
    **{f"{protocol}-{shape}": partial(http, protocol, shape) for protocol in PROTOCOLS for shape in SHAPES},
    "metered": metered,
}
ROWS: dict[str, Row] = HTTP | {
    row.__name__: row
    for row in (
        captured,
        capped,
        outage,
        calls,
        inputs,
        million,
        store,
        live,
        saved,
        load,
        whatif,
        explorer,
        reading,
        embed,
        classify,
        review,
    )
}
