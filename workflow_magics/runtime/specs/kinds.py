"""Gives each call its kind: its setup, and where it is made."""

from workflow_magics.identity import digest
from workflow_magics.records.journal import events
from workflow_magics.runtime.branches import sites
from workflow_magics.runtime.branches.branch import Branch
from workflow_magics.runtime.specs.spec import CallSpec


def kind_of(branch: Branch, spec: CallSpec, caller: sites.Site | None, phase: str | None) -> str:
    """Gives the id of a call's kind. A kind that is new to the run is journaled, with what the store knows of it.

    A call that a flow or a pattern makes has no line in the script, so its phase stands for one.
    """
    racing = spec.context.race is not None
    # Code objects are slow to hash. The cache holds the sites, so their ids are not reused.
    around = [each if isinstance(each, str) else (id(each.code), each.offset) for each in branch.sites]
    key = (spec.setup, racing, (id(caller.code), caller.offset) if caller else phase, *around)
    if (found := branch.shared.kinds.get(key)) is None:
        site = (*sites.names(caller, branch.sites), *([phase] if phase and not caller else []))
        found = branch.shared.kinds[key] = (kind := digest(spec.setup, site)[:16]), (caller, branch.sites)
        if kind not in branch.run.state.kinds:
            race = digest(sites.names(None, branch.sites), phase)[:16] if racing else None
            stored, most = branch.shared.samples.kind_usage(kind)
            branch.run.record(events.Kind(id=kind, setup=spec.setup, site=site, race=race, stored=stored, sites=most))
    return found[0]
