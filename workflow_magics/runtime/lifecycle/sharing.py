"""Lets the live runs of one kernel and store wait for one another's answers, so that they do not both pay."""

import asyncio
from pathlib import Path

from workflow_magics.records.call import Call
from workflow_magics.runtime.lifecycle.active_run import ActiveRun

_Sample = tuple[str, int]
_LIVE: dict[tuple[asyncio.AbstractEventLoop, Path], list["Purchases"]] = {}


class Purchases:
    """The samples that one run is buying. Its peers are the runs that have been live at the same time as it."""

    def __init__(self, run: ActiveRun, store: Path | None) -> None:
        """With no store it has no peers, as suits a run whose answers are made up."""
        self._id = run.state.start.id
        self._peers: list[Purchases] = []
        self._open: dict[_Sample, asyncio.Event | None] = {}  # the event is made when somebody waits
        self._closed: dict[_Sample, Call] = {}  # only since it has had a peer, which found the rest in the store
        if store:
            self._place = (run.loop, store.resolve())
            live = _LIVE.setdefault(self._place, [])
            for peer in live:
                peer._peers.append(self)
                self._peers.append(peer)
            live.append(self)
            run.on_settled(self._leave)

    @property
    def has_peers(self) -> bool:
        return bool(self._peers)

    def claim(self, call: Call) -> None:
        """Claims the call's sample until `release`."""
        self._open[call.queued.request, call.queued.sample] = None

    def release(self, call: Call) -> None:
        sample = (call.queued.request, call.queued.sample)
        if self._peers:
            self._closed[sample] = call
        if ended := self._open.pop(sample, None):
            ended.set()

    def earlier_claims(self, call: Call) -> list[tuple[str, asyncio.Event]]:
        """Gives each run that has a claim on the sample that the call has just claimed, and the end of that claim.

        A call waits only for earlier claims, so that no two wait for each other.
        """
        sample = (call.queued.request, call.queued.sample)
        return [(peer._id, peer._end_of(sample)) for peer in self._peers if sample in peer._open]

    def of_peers(self, call: Call) -> list[tuple[str, Call]]:
        """Gives the peers' ended calls for the same sample, each with its run's id."""
        sample = (call.queued.request, call.queued.sample)
        return [
            (peer._id, theirs)
            for peer in self._peers
            if sample in peer._closed
            for theirs in peer._closed[sample].by_model
            if (theirs.queued.request, theirs.queued.sample) == sample  # the call may have fallen back since
        ]

    def _end_of(self, sample: _Sample) -> asyncio.Event:
        ended = self._open[sample] = self._open[sample] or asyncio.Event()
        return ended

    def _leave(self) -> None:
        _LIVE[self._place].remove(self)
        if not _LIVE[self._place]:
            del _LIVE[self._place]
        self._peers = []
        for ended in filter(None, self._open.values()):  # of calls that were abandoned, and so never release theirs
            ended.set()
        self._open.clear()
