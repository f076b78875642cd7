"""Which store and run a request means. Nothing outside the server's root is read, by `..` or by a link."""

import os
from dataclasses import dataclass
from pathlib import Path

from workflow_magics.api.options import deployment
from workflow_magics.records.store import RunFolder, Store


class NotServed(Exception):
    pass


@dataclass(frozen=True)
class Root:
    path: Path  # with no link in it
    allow_hidden: bool

    def store(self, folder: str) -> Store:
        """Gives the store that a notebook in this folder writes to, unless the folder is itself a store."""
        if "\0" in folder or not self._holds(place := self.path / folder):
            raise NotServed("That folder is outside this Jupyter server's root. Choose another.")
        if not self.allow_hidden and any(part.startswith(".") for part in Path(folder).parts):
            raise NotServed("This Jupyter server does not serve hidden folders. Choose another.")
        usual = place / deployment.store_setting()
        store = Store(Path(os.path.realpath(place if Store(place).run_ids() else usual)))
        if not self._holds(store.path):
            raise NotServed(
                "This folder's runs are kept outside the Jupyter server's root, by a link or by WORKFLOW_STORE. "
                "Use %workflow runs in a notebook, or start Jupyter from a folder that holds them."
            )
        return store

    def run(self, folder: str, run_id: str) -> RunFolder:
        store = self.store(folder)
        if run_id not in store.run_ids():
            raise NotServed(f"There is no run {run_id} in /{self.name(store)}. It may have been pruned or moved.")
        return self.checked(store.folder(run_id))

    def checked(self, run: RunFolder) -> RunFolder:
        """Refuses a run whose files lead outside the root. Its folder may have come from anywhere, and hold links."""
        if not self._holds(run.path):
            raise NotServed(f"Run {run.id} is a link to outside the Jupyter server's root.")
        with os.scandir(run.path) as entries:
            for entry in entries:
                if entry.is_symlink() and not self._holds(Path(entry)):
                    raise NotServed(f"Run {run.id} has a link to outside the Jupyter server's root.")
                if not (entry.is_file() or entry.is_dir()) and os.path.lexists(entry):  # a pipe would never end
                    raise NotServed(f"Run {run.id} holds something that is neither a file nor a folder.")
        return run

    def name(self, store: Store) -> str:
        return "/".join(store.path.relative_to(self.path).parts)

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self.path)
