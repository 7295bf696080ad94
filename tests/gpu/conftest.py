import pytest


@pytest.fixture(scope="session", autouse=True)
def without_the_callers_options():
    """These tests read the output of the suites that they start, which options would change."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTEST_ADDOPTS", raising=False)
        yield
