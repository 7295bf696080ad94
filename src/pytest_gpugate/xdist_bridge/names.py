"""Checks that the installed xdist has what the bridge needs, as its version number cannot tell."""

from __future__ import annotations

from collections.abc import Iterator

import xdist

from .. import private_names

_OLDEST = (3, 1)
_NAMES = {
    "xdist.dsession:DSession": "worker_workerfinished worker_errordown worker_collectreport "
    "nodemanager queue shuttingdown triggershutdown terminal trdist _active_nodes "
    "_failed_nodes_count",
    "xdist.dsession:TerminalDistReporter": "rewrite _isatty",
    "xdist.workermanage:NodeManager": "setup_node specs",
    "xdist.workermanage:WorkerController": "sendcommand ensure_teardown gateway workerinput "
    "shutdown shutting_down",
    "xdist.remote:WorkerInteractor": "sendevent channel",
    "xdist.report": "report_collection_diff",
    "execnet.gateway_io": "create_io Popen2IO",
    "execnet.gateway_io:Popen2IOMaster": "popen",
}
# xdist calls this only after a scheduler has asked a worker to give tests back.
_UNUSED_BY_SCHEDULER = {"remove_pending_tests_from_node"}


def _missing_from_scheduler(scheduler: type) -> Iterator[str]:
    """xdist declares the interface from 3.6 on."""
    interface = private_names.resolve("xdist.scheduler:Scheduling") or object
    for name in sorted(vars(interface).keys() - _UNUSED_BY_SCHEDULER):
        if not name.startswith("_") and not private_names.has(scheduler, name):
            yield name


def incompatibility(scheduler: type) -> str | None:
    version = tuple(int(part) for part in xdist.__version__.split(".")[:2] if part.isdigit())
    if version < _OLDEST or version[0] > _OLDEST[0]:
        return f"xdist {xdist.__version__} is untested"
    if name := private_names.first_missing(_NAMES):
        return f"xdist {xdist.__version__} lacks {name}"
    if name := next(_missing_from_scheduler(scheduler), None):
        return f"xdist {xdist.__version__} wants a scheduler with {name}"
    return None
