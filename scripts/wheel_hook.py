"""Hatchling's hook: builds gpugate with make, and puts the result into the wheel.

The wheel's data is an installation whose prefix is the Python environment. `gpugate` is therefore
the program itself, with no interpreter in front of it, and finds its gate as it does anywhere.
`make wheel` sets GLIBC_SYSROOT, which reaches the Makefile through the environment.
"""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By pkg-config's name: the Debian package, and the names that its archive may have.
LIBRARIES = {
    "libuv": ("libuv1-dev", ["libuv.a", "libuv_a.a"]),
    "jansson": ("libjansson-dev", ["libjansson.a"]),
    "sqlite3": ("libsqlite3-dev", ["libsqlite3.a"]),
    "expat": ("libexpat1-dev", ["libexpat.a"]),
}
PARTS_OF_GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread)|ld-linux[\w-]*)\.so\.\d+")
# The service is for root to install.
LEFT_OUT = ("lib/systemd/", "lib/sysusers.d/")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, env={**os.environ, "LC_ALL": "C"})


def check_prerequisites(compiler: list[str]) -> None:
    missing = [tool for tool in ("make", compiler[0], "pkg-config") if not shutil.which(tool)]
    if not missing:
        missing = [name for name in LIBRARIES if subprocess.call(["pkg-config", "--exists", name])]
    if missing:
        packages = " ".join(package for package, _ in LIBRARIES.values())
        raise SystemExit(
            f"gpugate: building from source needs {', '.join(missing)}. Install a wheel instead, "
            f"or on Debian and Ubuntu run: apt install build-essential pkg-config {packages}"
        )


def has_archives(compiler: list[str]) -> bool:
    return all(
        any(output_of(*compiler, f"-print-file-name={name}").startswith("/") for name in archives)
        for _, archives in LIBRARIES.values()
    )


def platform_tag(binaries: list[Path]) -> str:
    """What the binaries really ask of a system, read from them."""
    headers = output_of("objdump", "--private-headers", *binaries)
    needed = set(re.findall(r"NEEDED\s+(\S+)", headers)) - {path.name for path in binaries}
    minors = [int(minor) for minor in re.findall(r"\bGLIBC_2\.(\d+)", headers)]
    if not minors or not all(map(PARTS_OF_GLIBC.fullmatch, needed)):
        return f"linux_{platform.machine()}"
    if "GLIBC_ABI_" in headers:  # a feature of the loader, whose name gives no version
        minors.append(int(platform.libc_ver()[1].split(".")[1]))
    return f"manylinux_2_{max(minors)}_{platform.machine()}"


def notices() -> dict[str, str]:
    """The licences of what is linked in, where the system keeps them as Debian does."""
    paths = {name: f"/usr/share/doc/{row[0]}/copyright" for name, row in LIBRARIES.items()}
    return {path: f"licenses/{name}" for name, path in paths.items() if os.path.exists(path)}


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        compiler = os.environ.get("CC", "cc").split()
        check_prerequisites(compiler)
        portable = has_archives(compiler)
        if not portable:
            self.app.display_warning(
                "gpugate: no static libraries, so this wheel needs shared ones"
            )
        self._scratch = tempfile.TemporaryDirectory(prefix="gpugate-wheel-")
        prefix = self._install(Path(self._scratch.name), portable)

        program = prefix / "bin/gpugate"
        files = [path for path in prefix.rglob("*") if path.is_file() and not path.is_symlink()]
        names = {path: path.relative_to(prefix).as_posix() for path in files if path != program}
        binaries = [program, *(path for path in files if ".so" in path.suffixes)]
        build_data["shared_scripts"] = {str(program): program.name}
        build_data["shared_data"] = {
            str(path): name for path, name in names.items() if not name.startswith(LEFT_OUT)
        }
        # A wheel can hold no symbolic link. The linker takes a script in its place.
        script = prefix / "libgpugate.so"
        script.write_text("INPUT(libgpugate.so.0)\n")
        build_data["shared_data"][str(script)] = "lib/libgpugate.so"
        build_data["extra_metadata"] = notices() if portable else {}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform_tag(binaries)}"

    def _install(self, scratch: Path, portable: bool) -> Path:
        settings = [f"BUILD={scratch}/build", f"DESTDIR={scratch}", "PREFIX=/prefix", "LDFLAGS=-s"]
        settings.append(f"CFLAGS={os.environ.get('CFLAGS', '-O2')}")
        settings.append(f"PORTABLE={'1' if portable else ''}")
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        subprocess.run(["make", "-s", jobs, "install", *settings], cwd=self.root, check=True)
        return scratch / "prefix"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
