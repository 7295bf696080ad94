"""Lets the real Triton compile with no GPU. Kernels are loaded and launched, but do not execute.

Each compile leaves a line in the file COMPILES: whether a test's process or a fork of it did it,
and the kernel's name and constants.
"""

import os
import types

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
TESTS_PID = os.getpid()


class Pointer:
    dtype = "float32"

    def data_ptr(self):
        return 1 << 20


def log(line):
    with open(os.environ["COMPILES"], "a") as file:
        file.write(f"{line}\n")


def logged(start=""):
    with open(os.environ["COMPILES"]) as file:
        return [line for line in file.read().splitlines() if line.startswith(start)]


class Driver:
    utils = types.SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 1 << 16},
        load_binary=lambda *_: (1, 1, 0, 0, 1024),
        unload_module=lambda module: None,
    )

    def get_current_device(self):
        if os.getpid() != TESTS_PID:
            log("a fork called the driver")
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        self.get_current_device()
        return TARGETS[os.environ.get("TARGET", "sm_90")]

    def launcher_cls(self, source, metadata):
        return lambda *_: None

    def get_benchmarker(self):
        def time_it(launch, quantiles):
            log("timing")
            launch()
            return [1.0] * len(quantiles)

        return time_it


def logging_compiles(make_ir):
    def wrapper(source, *arguments):
        who = "test" if os.getpid() == TESTS_PID else "worker"
        constants = [getattr(each, "__name__", str(each)) for each in source.constants.values()]
        log(" ".join([who, source.name, *constants]))
        before_compile(who, source)
        return make_ir(source, *arguments)

    return wrapper


def before_compile(who, source):
    """A suite may replace this."""


triton.runtime.driver.set_active(Driver())
ASTSource.make_ir = logging_compiles(ASTSource.make_ir)
