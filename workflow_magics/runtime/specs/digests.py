"""What replay matches a request on."""

from typing import NamedTuple

from workflow_magics.identity.edits import Watched


class Digests(NamedTuple):
    """A request's digests. A fresh answer is filed under `now`.

    `first` differs if its functions' `data` was edited in place since this kernel first saw it.
    """

    now: str
    first: str
    data: tuple[Watched, ...] = ()
