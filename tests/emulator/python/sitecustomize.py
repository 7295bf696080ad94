"""Keeps Python's garbage collector away from pytest's own start and exit. PYTEST_DONT_REWRITE

The tests start pytest about a thousand times, and collections would take a quarter of each start.
The rig also names this module as a plugin, so the collector is back on before any test is imported.
"""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)


def pytest_sessionstart():
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
