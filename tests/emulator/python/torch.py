"""A stand-in for PyTorch on the emulated AMD card: tensors that only take up room.

Its allocator behaves as PyTorch's does where it matters to a gate. Freed blocks stay in a cache,
which is emptied only on request or when an allocation fails.
"""

import ctypes
import os
import weakref

_LIBRARIES = os.environ["EMULATED_GPU_LIBRARIES"]
_hip = ctypes.CDLL(f"{_LIBRARIES}/libamdhip64.so")
_c10 = ctypes.CDLL(f"{_LIBRARIES}/libc10_hip.so")
_cache = []  # (size, pointer)


class OutOfMemoryError(RuntimeError):
    pass


def _allocate(size):
    fitting = [block for block in _cache if size <= block[0] < 2 * size]
    if fitting:
        _cache.remove(min(fitting))
        return min(fitting)
    cuda.started = True
    pointer = ctypes.c_void_p()
    for _ in range(2):
        if _c10.c10_allocate(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0:
            return size, pointer.value
        cuda.empty_cache()
    raise OutOfMemoryError(f"HIP out of memory. Tried to allocate {size / 2**30:.2f} GiB")


class Tensor:
    def __init__(self, size):
        weakref.finalize(self, _cache.append, _allocate(size))


def empty(gib):
    return Tensor(int(gib * 2**30))


def load_code(gib):
    """Takes memory that no allocation call shows, and keeps it."""
    size = ctypes.c_size_t(int(gib * 2**30))
    if _hip.hipModuleLoadData(ctypes.byref(ctypes.c_void_p()), ctypes.byref(size)):
        raise RuntimeError("HIP error: out of memory")


class _Cuda:
    started = False

    def is_initialized(self):
        return self.started

    def empty_cache(self):
        while _cache:
            _hip.hipFree(ctypes.c_void_p(_cache.pop()[1]))

    def mem_get_info(self):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        if _hip.hipMemGetInfo(ctypes.byref(free), ctypes.byref(total)):
            raise RuntimeError("HIP error: out of memory")
        return free.value, total.value


cuda = _Cuda()
