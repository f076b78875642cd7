import tempfile

import pytest

from tests.support.checkouts import repository


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Gives a function that lists what children have left in a temporary folder of the test's own."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return lambda: sorted(folder.glob("workflow-magics-*/*"))


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "repo", {"notes.txt": "the word is heron\n", ".gitignore": "*.log\n"})
