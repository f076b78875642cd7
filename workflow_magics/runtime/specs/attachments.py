"""Takes in the files of calls and tools: reads them, checks them, and keeps them in the store until they are sent."""

import asyncio
import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from workflow_magics.attachments import MOST_BYTES, Attachment, recorded
from workflow_magics.attachments.binary import is_binary
from workflow_magics.errors import Refused
from workflow_magics.failures import CannotStart
from workflow_magics.records.journal.file import File
from workflow_magics.records.store.files import RunFiles
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.branches.context import FOLDER, call_context


def listed(given: Any) -> list[Any]:
    """Gives one file, or several, as a list. Raises `Refused`."""
    if isinstance(given, Mapping | set | frozenset):
        raise Refused(f"files must be a list, which has an order (got a {type(given).__name__}).")
    if isinstance(given, str) or is_binary(given) or getattr(given, "ndim", 1) > 1 or not isinstance(given, Iterable):
        return [given]
    if not (files := list(given)) and isinstance(given, Iterator):
        raise Refused("files: the iterator gave none. Check its pattern, or make it a list if several calls share it.")
    return files


async def take_in(branch: Branch, options: dict[str, Any]) -> None:
    """Puts attachments in place of the files in a call's options, its history's included."""
    if isinstance(earlier := options.get("history"), Iterator):
        earlier = options["history"] = list(earlier)
    holders = [options]
    if isinstance(earlier, Collection) and any(map(_has_files, earlier)):
        options["history"] = [dict(each) if _has_files(each) else each for each in earlier]
        holders = [*options["history"], options]
    if holders := list(filter(_has_files, holders)):
        given = [listed(holder["files"]) for holder in holders]
        attached = iter(await attach(branch, list(itertools.chain(*given)), options))
        for holder, files in zip(holders, given, strict=True):
            holder["files"] = tuple(itertools.islice(attached, len(files)))


async def attach(branch: Branch, given: Any, options: Mapping[str, Any]) -> tuple[Attachment, ...]:
    """Takes in one request's files, for the model in these `options`. Raises `Refused` or `CannotStart`.

    Calls take turns, so they keep their order, and only one file is in memory.
    """
    context, attached = call_context(), list[Attachment]()
    provider, files = context.providers.get(options.get("model"), options.get("provider")), listed(given)
    async with context.attaching:
        await asyncio.sleep(0)  # lets its siblings line up, since a quick thread may finish without a yield
        for each in files:
            if branch.run.aborted:
                await branch.halt()
            attached.append(await _attachment(branch, each))
            check_size(recorded(attached))
        if attached and branch.run.state.start.replay != "replay-only":
            await provider.check_files(recorded(attached))
    # To the back of the line, so that a bad file anywhere in a fan-out is found before its first request.
    async with context.attaching:
        if branch.run.aborted:
            await branch.halt()
    return tuple(attached)


def check_size(files: Iterable[File]) -> None:
    if (size := sum(file.size for file in files)) > MOST_BYTES:
        raise Refused(
            f"files: together they have {size / 1e6:,.1f} MB or more, and a request may have {MOST_BYTES / 1e6:.0f}. "
            "Spread them over several calls."
        )


def keep(branch: Branch, files: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """Moves files that are already read into the run's folder. Raises `CannotStart`."""
    try:
        return tuple(each.stored_in(_run_files(), branch.shared.keys) for each in files)
    except OSError as error:
        why = "its copy is gone, as after a prune" if isinstance(error, FileNotFoundError) else error
        raise CannotStart(f"the store cannot keep a file: {why}") from None


def carry_over(files: Iterable[File], run_id: str) -> bool:
    """Links the files of another run's kept turn into this run's folder. Says whether they were all still there."""
    for file in files:
        if file.stored:
            own = _run_files()
            if not (path := own.find(file.stored) or RunFiles(own.run.with_name(run_id)).find(file.stored)):
                return False
            with contextlib.suppress(OSError):  # it can still be sent from where it is
                own.add(file.stored, path.read_bytes())
    return True


def found(files: Iterable[File]) -> tuple[Attachment, ...]:
    """Gives recorded files again, less any that are gone."""
    sources = ((file, file.url or _run_files().find(file.stored)) for file in files)
    return tuple(Attachment(file, source) for file, source in sources if source)


def _has_files(holder: Any) -> bool:
    return isinstance(holder, Mapping) and holder.get("files") is not None


async def _attachment(branch: Branch, given: Any) -> Attachment:
    from workflow_magics.attachments import reading

    if isinstance(given, Attachment):
        return keep(branch, [given])[0]
    try:
        given = reading.drawn(given)
        return await asyncio.to_thread(lambda: keep(branch, [reading.read(given)])[0])
    except Refused as error:
        raise Refused(f"files: {error}") from None


def _run_files() -> RunFiles:
    return RunFiles(FOLDER.get().path)
