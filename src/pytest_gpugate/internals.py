"""What rerunning a test and deferring its teardown need from inside pytest 7 to 9."""

from __future__ import annotations

import contextlib
from typing import Any

import pytest

_SHARED_SCOPES = ("class", "module", "package")


def error_of(item: pytest.Item, call: pytest.CallInfo[None]) -> BaseException | None:
    """unittest's failures do not pass through the call: they are left on the item."""
    pending = getattr(item, "_excinfo", None)
    info = pending[0] if pending else call.excinfo
    return None if info is None else info.value


def captured_stderr(item: pytest.Item) -> list[str]:
    return [text for _, stream, text in item._report_sections if stream == "stderr"]


def disguise_as_skip(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Keeps --pdb and rerun plugins from acting on a failure that nobody will see."""
    vars(item).pop("_excinfo", None)
    try:
        raise pytest.skip.Exception("discarded by gpugate")
    except pytest.skip.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()


def reset_for_rerun(item: Any, spoiled_fixtures: list[tuple[Any, Any]]) -> None:
    """Undoes what a discarded attempt left behind, above all errors that pytest has cached."""
    state = item.session._setupstate
    with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
        if any(error for _, error in state.stack.values()):
            state.teardown_exact(None)
    for fixture, request in reversed(spoiled_fixtures):
        with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
            fixture.finish(request)
    item._report_sections.clear()
    if getattr(item, "cls", None) is not None:
        vars(item).pop("_instance", None)
        item._obj = None


def has_teardown_before(session: pytest.Session, upcoming: pytest.Item | None) -> bool:
    needed = upcoming.listchain() if upcoming else []
    return any(node not in needed for node in session._setupstate.stack)


def tear_down_before(previous: pytest.Item, upcoming: pytest.Item | None) -> pytest.TestReport:
    """Ends the fixtures that `upcoming` does not share, as a part of `previous`'s teardown."""
    capture: Any = previous.config.pluginmanager.get_plugin("capturemanager")
    with capture.item_capture("teardown", previous) if capture else contextlib.nullcontext():
        call = pytest.CallInfo.from_call(
            lambda: previous.session._setupstate.teardown_exact(upcoming),
            when="teardown",
            reraise=(pytest.exit.Exception, KeyboardInterrupt),
        )
    return pytest.TestReport.from_item_and_call(previous, call)


def locality(item: Any) -> str:
    """Equal for tests that share fixtures which would be rebuilt if others ran between them."""
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    scopes = {name: definitions[-1].scope for name, definitions in fixtures.items() if definitions}
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    parts = [f"{name}={i}" for name, i in indices.items() if scopes.get(name) == "session"]
    if any(scope in _SHARED_SCOPES for scope in scopes.values()):
        parts.append(item.nodeid.split("::")[0])
    return " ".join(parts)
