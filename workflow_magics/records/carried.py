"""Spend that outlives a run: that of an account, and that of a run which is recovered."""

import contextlib
from collections.abc import Callable

from filelock import FileLock, Timeout

from workflow_magics.budget.usage import NOTHING
from workflow_magics.errors import Refused
from workflow_magics.fingerprint import digest
from workflow_magics.records import events
from workflow_magics.records.journal import UnreadableJournal
from workflow_magics.records.store import Store


def hold_account(store: Store, account: str) -> contextlib.AbstractContextManager[object]:
    """Locks an account for one run, or raises `Refused`. Two at once would each spend what the other had left."""
    lock = FileLock(store.path / f".account-{digest(account)[:16]}.lock", thread_local=False)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        raise Refused(
            f"Another run is using the account {account!r}, and an account takes one run at a time. "
            "Wait for it, or stop it with `%workflow cancel RUN`."
        ) from None


def carried(store: Store, account: str | None, recovers: str | None, *, so_far: bool = False) -> events.Carried:
    """Sums the money and tokens of the account's runs and of the recovered ones, and the children of the latter.

    It refuses while one of them is live, unless what that has spent `so_far` will do, as it will for a prediction.
    """

    def recovered(start: events.RunStart) -> bool:
        return recovers is not None and recovers in (start.id, start.recovers)

    def counts(start: events.RunStart) -> bool:
        return not start.dry_run and (recovered(start) or (account is not None and start.account == account))

    total, runs, agents = NOTHING, _runs(store, counts), 0
    for run_id in runs:
        try:
            state = store.folder(run_id).read()
        except UnreadableJournal as error:
            raise Refused(
                f"What run {run_id} spent counts toward this run's caps, but it cannot be read: {error}. "
                "Move its folder out of the store to go on without it."
            ) from None
        if state.status == "running" and not so_far:
            raise Refused(f"Run {run_id} is still running. Wait for it, or stop it with `%workflow cancel {run_id}`.")
        total = total.plus(state.charged)
        agents += state.total.fresh if recovered(state.start) else 0
    return events.Carried(runs=len(runs), usd=total.usd, tokens=int(total.tokens), agents=agents)


def _runs(store: Store, counts: Callable[[events.RunStart], bool]) -> list[str]:
    found = []
    for run_id in store.run_ids():
        with contextlib.suppress(UnreadableJournal):  # with no first line, it never began
            if counts(store.folder(run_id).start()):
                found.append(run_id)
    return found
