import signal

import pytest
from rig import Rig

# A shell ignores it in a background job, and the tests of Ctrl-C would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def make_rig():
    rigs = []

    def make(*cards, **settings):
        rigs.append(Rig(*cards, **settings))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(make_rig):
    """One 24 GiB AMD card whose contexts take 512 MiB, with the daemon running."""
    return make_rig().start_daemon()
