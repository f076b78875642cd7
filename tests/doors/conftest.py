import pytest


@pytest.fixture
def lab(shared_lab, workspace):
    """The JupyterLab that the test's module has started, working in the test's own folder."""
    yield shared_lab.within(workspace)
    shared_lab.page.unroute_all()
    shared_lab.shut_down_kernels()
