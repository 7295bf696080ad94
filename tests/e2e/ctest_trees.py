"""Build trees for the tests of ctest, and the two versions of CMake that they run on."""

import re
import shutil
from pathlib import Path

import cmake
import pytest
from rig import GPUGATE

FOLDERS = {"system": Path(shutil.which("ctest")).parent, "current": Path(cmake.CMAKE_BIN_DIR)}
# "***Failed", "***Exception: SegFault", but "SIGALRM***Exception:"
VERDICT = re.compile(r"Test +#\d+: (.*?) \.+(?:\*\*\*| +)?(?:Exception: )?(Not Run|\w+)")

current_only = pytest.mark.parametrize("version", ["current"])


@pytest.fixture(params=FOLDERS)
def version(request):
    return request.param


@pytest.fixture
def tree(rig, version):
    return Tree(rig, version)


def verdicts(result):
    return dict(VERDICT.findall(result.stdout))


class Tree:
    """The rig's work folder is the source. Tests find the GPU program in $ACTOR."""

    def __init__(self, rig, version="system", name="build"):
        self._rig = rig
        self.build = rig.work / name
        self.cmake = FOLDERS[version] / "cmake"
        self._env = {
            "PATH": f"{FOLDERS[version]}:{rig.env['PATH']}",
            "ACTOR": str(rig.program()[0]),
        }

    def try_to_configure(self, text, *options, languages="NONE"):
        start = f"cmake_minimum_required(VERSION 3.22)\nproject(p {languages})\nenable_testing()\n"
        self._rig.write("CMakeLists.txt", start + text)
        return self._rig.run([self.cmake, "-B", self.build, *options])

    def configure(self, *arguments, **options):
        result = self.try_to_configure(*arguments, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return self

    def write_tests(self, text):
        """In the language of the files that CMake generates."""
        self._rig.write(self.build / "CTestTestfile.cmake", text)
        return self

    def start(self, *arguments, gated=True, env=None, cwd=None):
        command = [*([GPUGATE] if gated else []), "ctest", *arguments]
        return self._rig.start(command, self._env | (env or {}), cwd=cwd or self.build)

    def gated(self, *arguments, **options):
        return self._rig.finish(self.start(*arguments, **options))

    def plain(self, *arguments, **options):
        return self.gated(*arguments, gated=False, **options)

    def temporary_files(self):
        return list(self._rig.folder.glob("*gpugate-*"))
