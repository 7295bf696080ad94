"""Has gpugate follow a test runner that this interpreter imports. PYTEST_DONT_REWRITE

The gate puts this folder first on PYTHONPATH in each Python process. The module undoes that, and
then gives its place to the sitecustomize that the interpreter would have imported. It runs at every
start of Python, and so imports nothing that is not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

# For a runner's module: the module and the function here that are to be given it.
_FOLLOWERS = {
    "lit.run": ("gpugate_runners.lit", "take_one_interrupt"),
    "lit.worker": ("gpugate_runners.lit", "follow"),
    "mesonbuild.mtest": ("gpugate_runners.meson", "follow"),
}


class RunnerFinder:
    """Finds nothing itself, and adds a step to the import of a runner's module."""

    def find_spec(self, name: str, *arguments: "Any") -> "ModuleSpec | None":
        if name not in _FOLLOWERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, *arguments) for each in later)), None)
        execute: Any = spec and getattr(spec.loader, "exec_module", None)

        def execute_and_follow(module: "Any") -> None:
            execute(module)
            if module.__name__ == name:  # an archive has one loader for all its modules
                follower, function = _FOLLOWERS[name]
                getattr(__import__(follower, fromlist=[function]), function)(module)

        if execute:
            spec.loader.exec_module = execute_and_follow
        return spec  # type: ignore[no-any-return]


def _leave_the_path() -> None:
    folder = os.path.dirname(__file__)

    def without_folder(entries: "list[str]") -> "list[str]":
        return [entry for entry in entries if os.path.normpath(entry) != folder]

    sys.path[:] = without_folder(sys.path)
    os.environ["PYTHONPATH"] = ":".join(without_folder(os.environ["PYTHONPATH"].split(":")))


def _give_way() -> None:
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = own


sys.meta_path.insert(0, RunnerFinder())
_leave_the_path()
_give_way()
