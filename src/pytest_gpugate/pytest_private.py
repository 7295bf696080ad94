"""Every use of pytest's private names. They are known to work in pytest 7 to 9.

None is imported by itself, because this module has to load under a pytest that lacks it.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, Callable

import pytest

from .private_names import first_missing, resolve

_SHARED_SCOPES = ("class", "module", "package")
_FOR_RERUNS_AND_ORDER = {
    "_pytest.runner": "_update_current_test_var",
    "_pytest.runner:SetupState": "stack teardown_exact",
    "_pytest.warnings": "catch_warnings_for_item",
    "_pytest.capture:CaptureManager": "item_capture",
    "pytest:Item": "_report_sections",
    "pytest:TempPathFactory": "_given_basetemp",
}


def incompatibility() -> str | None:
    """Says why tests can be neither rerun nor ordered under this pytest."""
    name = first_missing(_FOR_RERUNS_AND_ORDER)
    return name and f"pytest {pytest.__version__} lacks {name}"


def error_of(item: pytest.Item, call: pytest.CallInfo[None]) -> BaseException | None:
    """Returns a phase's error. unittest leaves its failures on the item, not in the call."""
    pending = getattr(item, "_excinfo", None)
    info = pending[0] if pending else call.excinfo
    return None if info is None else info.value


def captured_stderr(item: pytest.Item) -> list[str]:
    return [text for _, stream, text in getattr(item, "_report_sections", ()) if stream == "stderr"]


def hide_error(item: pytest.Item, call: pytest.CallInfo[None]) -> None:
    """Keeps --pdb, plugins and conftests from acting on a failure that nobody will see."""
    vars(item).pop("_excinfo", None)
    call.excinfo = None
    if call.when != "setup":
        return
    try:  # a failed setup becomes a skip, or the test would be called without its fixtures
        raise pytest.skip.Exception("discarded by gpugate")
    except pytest.skip.Exception:
        call.excinfo = pytest.ExceptionInfo.from_current()


def reset_for_rerun(item: Any, stale_fixtures: list[tuple[Any, Any]]) -> None:
    """Undoes what a discarded attempt left behind, above all errors that pytest has cached."""
    state = item.session._setupstate
    with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
        if any(error for _, error in state.stack.values()):
            state.teardown_exact(None)
    for fixture, request in reversed(stale_fixtures):
        with contextlib.suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
            fixture.finish(request)
    item._report_sections.clear()
    failed_subtests = item.config.stash.get(resolve("_pytest.subtests:failed_subtests_key"), {})
    for key in (item.nodeid, getattr(item, "id", None)):  # which of the two depends on the version
        failed_subtests.pop(key, None)
    if getattr(item, "cls", None) is not None:
        vars(item).pop("_instance", None)
        item._obj = None
        _allow_another_instance(item.function)


def _allow_another_instance(method: Any) -> None:
    """Turns off the check by which Hypothesis fails a method called on a second instance."""
    former = getattr(method, "_hypothesis_internal_use_settings", None)
    hypothesis = sys.modules.get("hypothesis")
    if former and hypothesis:
        with contextlib.suppress(AttributeError):
            checks = {*former.suppress_health_check, hypothesis.HealthCheck.differing_executors}
            method._hypothesis_internal_use_settings = hypothesis.settings(
                former, suppress_health_check=checks
            )


def has_teardown_before(session: pytest.Session, upcoming: pytest.Item | None) -> bool:
    needed = upcoming.listchain() if upcoming else []
    return any(node not in needed for node in session._setupstate.stack)


@contextlib.contextmanager
def _timed(item: pytest.Item) -> Iterator[None]:
    """Runs the block under the test's pytest-timeout, if it has one."""
    plugin = item.config.pluginmanager.get_plugin("timeout")
    read_settings = getattr(plugin, "_get_item_settings", None)
    settings = read_settings(item) if read_settings else None
    if settings is None or not settings.timeout or settings.func_only:
        yield
        return
    item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
    try:
        yield
    finally:
        item.config.hook.pytest_timeout_cancel_timer(item=item)


def tear_down_all(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def tear_down_before(
    previous: pytest.Item,
    upcoming: pytest.Item | None,
    around: contextlib.AbstractContextManager[None],
) -> pytest.CallInfo[None]:
    """Ends the fixtures that `upcoming` does not share, as a part of `previous`'s teardown."""
    config = previous.config
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    catch_warnings = resolve("_pytest.warnings:catch_warnings_for_item")
    with contextlib.ExitStack() as stack:
        stack.enter_context(catch_warnings(config, previous.ihook, "runtest", previous))
        if capture:
            stack.enter_context(capture.item_capture("teardown", previous))
        stack.enter_context(_timed(previous))
        resolve("_pytest.runner:_update_current_test_var")(previous, "teardown")
        stack.callback(os.environ.pop, "PYTEST_CURRENT_TEST", None)

        def tear_down() -> None:
            with around:
                previous.session._setupstate.teardown_exact(upcoming)

        return pytest.CallInfo.from_call(
            tear_down, when="teardown", reraise=(pytest.exit.Exception, KeyboardInterrupt)
        )


def use_own_temporary_folder(config: Any, suffix: str) -> None:
    """Gives a replacement worker a new folder, or pytest would erase the retired worker's files."""
    factory = getattr(config, "_tmp_path_factory", None)
    if factory is not None and factory._given_basetemp is not None:
        factory._given_basetemp = factory._given_basetemp.with_suffix(f".{suffix}")


def locality(item: Any) -> str:
    """Returns a key that tests share if running others between them would rebuild a fixture."""
    fixtures = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    scopes = {name: definitions[-1].scope for name, definitions in fixtures.items() if definitions}
    indices = getattr(getattr(item, "callspec", None), "indices", {})
    parts = [f"{name}={i}" for name, i in indices.items() if scopes.get(name) == "session"]
    if any(scope in _SHARED_SCOPES for scope in scopes.values()):
        parts.append(item.nodeid.split("::")[0])
    return " ".join(parts)


def mark_filter(text: str) -> Callable[[pytest.Item], bool]:
    """Tells which tests `-m text` would select. Raises ValueError if it is no such expression."""
    try:
        expression = resolve("_pytest.mark.expression:Expression").compile(text)
    except Exception as error:  # the error's class differs between versions of pytest
        raise ValueError(f"'{text}': {getattr(error, 'msg', error)}") from None
    matcher = resolve("_pytest.mark:MarkMatcher")
    if hasattr(matcher, "from_item"):
        return lambda item: expression.evaluate(matcher.from_item(item))
    return lambda item: expression.evaluate(matcher.from_markers(item.iter_markers()))


def capture_stderr_in(config: pytest.Config, path: str) -> None:
    """Captures stderr in a named file, because pytest's own has no name and is lost in a crash."""
    capture: Any = config.pluginmanager.get_plugin("capturemanager")
    with contextlib.suppress(AttributeError, OSError), open(path, "w+b") as file:
        os.dup2(file.fileno(), capture._global_capturing.err.tmpfile.fileno(), inheritable=False)


def add_junit_properties(
    config: pytest.Config, report: pytest.TestReport, properties: list[tuple[str, object]]
) -> None:
    """Adds properties to a crashed test, which has no teardown report to carry them."""
    writer = config.stash.get(resolve("_pytest.junitxml:xml_key"), None)
    if writer:
        for name, value in properties:
            writer.node_reporter(report).add_property(name, value)


def add_junit_suite_property(config: pytest.Config, name: str, value: str) -> None:
    writer = config.stash.get(resolve("_pytest.junitxml:xml_key"), None)
    if writer:
        writer.add_global_property(name, value)


def collect_despite_last_failed(config: pytest.Config) -> None:
    """Makes --lf collect every test and only deselect, so that all shards split the same list."""
    if config.pluginmanager.has_plugin("lfplugin-collwrapper"):
        config.pluginmanager.unregister(name="lfplugin-collwrapper")
