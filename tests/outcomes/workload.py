"""What the generated tests do with the GPU. Each suite gets a copy. Sizes are in GiB.

Nothing here names the driver's error: a traceback quotes the source, and the gate reads tracebacks.
"""

import contextlib
import ctypes
import os
import sys
import time

import torch

ACTOR = os.path.join(os.environ["EMULATED_GPU_LIBRARIES"], "actor")
_hip = ctypes.CDLL(os.path.join(os.environ["EMULATED_GPU_LIBRARIES"], "libamdhip64.so"))


def mark_begun():
    """Tells the checker that foreign spikes may start. No test reads the mark."""
    open("begun", "w").close()


def exit_as_skipped(reason):
    print(reason)
    sys.exit(77)


def grow(steps, hold):
    """Takes one tensor after another, and returns them all."""
    tensors = []
    for size in steps:
        tensors.append(torch.empty(size))
        time.sleep(hold)
    return tensors


@contextlib.contextmanager
def malloc(size):
    """Takes memory past the allocator for the length of the block, and gives the status."""
    pointer = ctypes.c_void_p()
    status = _hip.hipMalloc(ctypes.byref(pointer), ctypes.c_size_t(size << 30))
    try:
        yield status
    finally:
        if status == 0:
            _hip.hipFree(pointer)


def fits(steps, hold=0):
    """Whether all steps could be held at once. A refusal raises nothing and prints nothing."""
    with contextlib.ExitStack() as held:
        for size in steps:
            if held.enter_context(malloc(size)) != 0:
                return False
            time.sleep(hold)
    return True


def free():
    return torch.cuda.mem_get_info()[0] / 2**30
