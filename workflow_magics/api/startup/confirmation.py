"""`--confirm`: the budget is shown, and the run exists only once somebody has said yes to it."""

import asyncio
import contextlib
from collections.abc import Awaitable

from workflow_magics.api.host import Host
from workflow_magics.api.options import Options, deployment, meta
from workflow_magics.api.options.resolving import budget_for, providers_for
from workflow_magics.budget import axes
from workflow_magics.errors import Refused
from workflow_magics.providers.model import Model
from workflow_magics.records.store.unconfirmed import Notice, posted
from workflow_magics.runtime.primitives.approvals import Nobody, Operator, first_answer
from workflow_magics.views import text
from workflow_magics.views.run.questions import WITH_THIS_BUDGET


async def confirm(options: Options, operator: Operator) -> None:
    if isinstance(operator, Nobody):
        raise Refused(
            f"--confirm needs somebody to answer, but {operator.because}. Nothing was started. "
            "Leave it out to run, or use --dry-run for an estimate."
        )
    name = meta.resolve(options.meta, options.name, options.description)["name"]
    notice = Notice(deployment.store(options.store).path.resolve(), name, _question(name, options))
    if not await _is_confirmed(notice, operator(notice.question)):
        raise Refused("The run was not confirmed, so nothing was started.")


async def _is_confirmed(notice: Notice, asking: Awaitable[bool | str]) -> bool:
    """Waits for the operator, unless the question is first answered in the Lab panel."""
    loop = asyncio.get_running_loop()
    in_panel: asyncio.Future[bool | str] = loop.create_future()

    def answer(approved: bool | str) -> None:
        if not in_panel.done():
            in_panel.set_result(approved)

    with contextlib.ExitStack() as undo:
        if board := Host.current.noticeboard():
            with contextlib.suppress(OSError):  # the cell still has its buttons
                undo.enter_context(posted(board, notice, lambda yes: loop.call_soon_threadsafe(answer, yes)))
        return await first_answer(asking, in_panel) is True


def _question(name: str, options: Options) -> str:
    providers = providers_for(options)
    budget, _ = budget_for(options)
    rows = {"model": "chosen by each call" if providers.model is None else _model(providers.model, options)}
    rows |= {axis: _limit(name, budget) for name, axis in axes.AXES.items()}
    if budget.caps:
        rows["admission"] = options.admission
    if options.account:
        rows["account"] = f"{options.account}, whose earlier runs count" + (
            f" this {options.period}" if options.period else ""
        )
    if (allowance := deployment.allowance()) and allowance.usd:
        renewed = f" a {allowance.period}" if allowance.period else ""
        rows["allowance"] = f"{text.dollars(allowance.usd)}{renewed} for {allowance.account}, whose earlier runs count"
    if options.fresh:
        rows["replay"] = "none (--fresh)"
    if options.dry_run or options.replay_only:
        rows["spends"] = f"nothing ({'--dry-run' if options.dry_run else '--replay-only'})"
    lines = [f"Start {name} {WITH_THIS_BUDGET}", *(f"  {row:<13}{value}" for row, value in rows.items())]
    return providers.keys.redact("\n".join(lines))


def _model(model: object, options: Options) -> str:
    if isinstance(model, Model):
        return repr(model)
    if not isinstance(model, str):
        return str(getattr(model, "__name__", None) or getattr(model, "model_name", type(model).__name__))
    return f"{model} at {options.base_url}" if options.base_url else model


def _limit(name: str, budget: axes.Budget) -> str:
    if (limit := getattr(budget, name)) is None:
        return axes.UNBOUNDED
    if name == "max_usd":
        return text.dollars(limit)
    return text.limit(limit) if name.endswith("_ms") else f"{limit:,}"
