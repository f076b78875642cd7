"""`wf.publish`: a document that is kept with its run, and linked from the report."""

import re
import reprlib
from pathlib import Path, PurePath

from workflow_magics.errors import Refused
from workflow_magics.records.journal import events
from workflow_magics.records.store import replace_text
from workflow_magics.runtime.branches.branch import current_branch
from workflow_magics.runtime.branches.context import FOLDER

MAX_NAME_BYTES = 200


# A run's folder is copied between systems, so a name must suit them all. Lab serves nothing that starts with a dot.
_PART = re.compile(r'(?![. ])[^<>:"\\|?*]+(?<![. ])')


def publish(name: str | PurePath, text: str) -> Path:
    """Write `text` to `outputs/NAME` in the run's folder, and link it from the report. Gives the file's path.

    `name` may have folders, as in "reviews/parser.md". Publishing a name again replaces its text.
    """
    branch, report = current_branch("wf.publish()"), FOLDER.get().report
    redact = branch.shared.keys.redact
    document = _checked(redact(name.as_posix() if isinstance(name, PurePath) else name), report.name)
    if not isinstance(text, str):
        hint = "A call that failed gives None." if text is None else "Convert it, as with json.dumps() or df.to_csv()."
        raise Refused(f"wf.publish() needs text for {document} (got {type(text).__name__}). {hint}")
    if branch.run.state.end:
        raise Refused(f"wf.publish() came too late for {document}: the run has ended.")
    path = report.parent / document
    try:
        if path.is_dir():
            raise Refused(f"wf.publish() cannot write {document}, which is a folder of other documents.")
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_text(path, redact(text))
    except OSError as error:
        raise Refused(f"wf.publish() cannot write {document}: {error}.") from None
    branch.run.record(events.Published(name=document))
    return path


def _checked(name: object, report: str) -> str:
    document = name.removeprefix("./") if isinstance(name, str) else ""
    parts = document.split("/")
    if not (document.isprintable() and len(document.encode()) <= MAX_NAME_BYTES and all(map(_PART.fullmatch, parts))):
        raise Refused(
            f'wf.publish() takes a name inside outputs/, such as "summary.md" or "reviews/a.md" '
            f"(got {reprlib.repr(name)}). It may have up to {MAX_NAME_BYTES} bytes, none of "
            '<>:"\\|?*, and no part that starts or ends with a dot or a space.'
        )
    if parts[0].casefold() == report.casefold():
        raise Refused(f"wf.publish() cannot write {document}: outputs/{report} is the run's report. Use another name.")
    return document
