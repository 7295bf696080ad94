"""The installed product: its layout, the C API, and what the libraries ask of the system."""

import re
import subprocess
import sys

import pytest
from rig import BUILD, ROOT, Actor, wait_for

CLIENT = r"""
#include <gpugate.h>
#include <stdio.h>
#include <stdlib.h>

int main(void)
{
    struct gpugate_amount both[] = {{NULL, GPUGATE_HEAP_VRAM, 14ull << 30},
                                    {"0000:03:00.0", GPUGATE_HEAP_GTT, 1ull << 30}};
    struct gpugate_amount nowhere = {"0000:99:00.0", GPUGATE_HEAP_VRAM, 1};
    enum gpugate_verdict verdict;
    char *status;

    if (gpugate_task_begin("vulkan", "much", 0) != GPUGATE_EINVAL ||
        gpugate_acquire(&nowhere, 1) != GPUGATE_EDEVICE ||
        gpugate_release(both, 2) != GPUGATE_EINVAL)
        return 1;
    if (gpugate_task_begin("vulkan", NULL, 0) || gpugate_acquire(both, 2) ||
        gpugate_commit(both, 2))
        return 2;
    puts("0");
    fflush(stdout);
    getchar();
    if (gpugate_release(both, 2) || gpugate_status(&status) ||
        gpugate_task_end(GPUGATE_OUTCOME_PASSED, NULL, &verdict))
        return 3;
    free(status);
    return verdict;
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    command = ["make", "-s", "install", f"BUILD={BUILD}", f"DESTDIR={root}", "PREFIX=/opt/gg"]
    subprocess.run(command, cwd=ROOT, check=True)
    return root / "opt/gg"


def test_the_installed_program_finds_its_gate_and_plugin(rig, prefix):
    result = rig.run([prefix / "bin/gpugate", "run", "--vram", "1G", "env"])
    assert f"LD_PRELOAD={prefix}/lib/gpugate/libgpugate-preload.so" in result.stdout
    assert (prefix / "lib/gpugate/python/pytest_gpugate/__init__.py").exists()


def test_a_program_built_with_pkg_config_queues_through_the_c_api(rig, prefix):
    env = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    rig.write("client.c", CLIENT)
    build = "cc -Wall -Werror client.c $(pkg-config --cflags --libs gpugate) -o client"
    assert rig.run(["sh", "-c", build], env=env).stderr == ""
    holder = rig.holder(14)
    client = Actor(rig, rig.start(["./client"], env=env))
    wait_for(lambda: rig.waiting() == 1)
    holder.finish()
    assert client.answer() == 0
    wait_for(lambda: rig.held_gib() == 15)
    assert rig.finish(client.process).returncode == 0
    assert rig.history()["vulkan"]["peak_bytes"] == 14 << 30


def test_a_cmake_project_links_the_library_and_gates_its_tests(rig, prefix):
    rig.write("client.c", CLIENT)
    rig.write(
        "CMakeLists.txt",
        """cmake_minimum_required(VERSION 3.22)
        project(client C)
        find_package(gpugate REQUIRED)
        add_executable(client client.c)
        target_link_libraries(client gpugate::gpugate)
        enable_testing()
        gpugate_gate_tests()
        add_test(NAME version COMMAND true)""",
    )
    build = f"cmake -B b -DCMAKE_PREFIX_PATH={prefix} && cmake --build b"
    assert rig.run(["sh", "-c", build]).stderr == ""
    assert rig.run(["b/client"]).returncode == 0
    for command in (["ctest"], [prefix / "bin/gpugate", "ctest"]):
        result = rig.run([*command, "--test-dir", "b", "-V"])
        assert (result.returncode, f'{prefix}/bin/gpugate "shim"' in result.stdout) == (0, True)


@pytest.mark.parametrize("library", ["libgpugate.so.0", "gpugate/libgpugate-preload.so"])
def test_the_libraries_need_only_glibc_2_28_and_export_only_their_own_names(prefix, library):
    def tool(*command):
        return subprocess.check_output([*command, prefix / "lib" / library], text=True)

    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", tool("objdump", "-T")))) <= 28
    needed = set(re.findall(r"NEEDED\s+(lib\w+)", tool("objdump", "-p")))
    assert needed <= {"libc", "libdl", "libpthread", "libgpugate"}
    exported = re.findall(r" [TDBW] (\w+)", tool("nm", "-D", "--defined-only"))
    assert exported
    assert all(
        re.match(
            "gpugate_|hip[A-Z]|hsa_(amd|memory|queue)_|cu[A-Z]|dlsym$|(get|put|set|unset)env$", name
        )
        for name in exported
    )


def test_a_release_may_overtake_the_booking_of_the_same_bytes(rig):
    """Two threads do that when one grows a pool and the other sees it shrink."""
    program = f"""if True:
        import ctypes
        client = ctypes.CDLL("{BUILD}/lib/libgpugate.so")
        account = client.gpugate_private_account(None, 0)
        assert account >= 0
        for change in -1 << 25, 1 << 25, 4096:
            client.gpugate_private_settle(account, ctypes.c_int64(0), ctypes.c_int64(change))
        print(client.gpugate_private_held_bytes())
        """
    assert rig.run([sys.executable, "-c", program]).stdout == "4096\n"
