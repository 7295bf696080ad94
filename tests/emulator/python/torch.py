"""A stand-in for PyTorch on the emulated AMD cards: tensors that only take up room.

Its allocator behaves as PyTorch's does where it matters to a gate. Freed blocks stay in a cache,
which is emptied only on request or when an allocation fails.
"""

import collections
import contextlib
import ctypes
import os
import weakref

_LIBRARIES = os.environ["EMULATED_GPU_LIBRARIES"]
_hip = ctypes.CDLL(f"{_LIBRARIES}/libamdhip64.so")
_c10 = ctypes.CDLL(f"{_LIBRARIES}/libc10_hip.so")
_caches = collections.defaultdict(list)  # by device: (size, pointer)
_reserved = collections.Counter()  # by device

_EXPANDS = "expandable_segments:True" in os.environ.get("PYTORCH_HIP_ALLOC_CONF", "")
_OUT_OF_MEMORY = 2
_ERRORS = {
    _OUT_OF_MEMORY: "out of memory",
    100: "no ROCm-capable device is detected",
    101: "invalid device ordinal",
    700: "an illegal memory access was encountered",
}


class OutOfMemoryError(RuntimeError):
    pass


def _check(status):
    if status:
        raise RuntimeError(f"HIP error: {_ERRORS.get(status, status)}")


def _size(gib):
    return ctypes.c_size_t(int(gib * 2**30))


def _current():
    device = ctypes.c_int()
    _check(_hip.hipGetDevice(ctypes.byref(device)))
    return device.value


@contextlib.contextmanager
def _on(device):
    """Makes a device current, and gives its ordinal. None means the current one."""
    before = _current()
    if device is None:
        yield before
        return
    _check(_hip.hipSetDevice(device))
    try:
        yield device
    finally:
        _hip.hipSetDevice(before)


def _allocate(size, device):
    cache = _caches[device]
    fitting = [block for block in cache if size <= block[0] < 2 * size]
    if fitting:
        _check(_hip.hipModuleLaunchKernel(b"fill"))  # a poisoned context fails even this
        cache.remove(min(fitting))
        return min(fitting)
    cuda.started = True
    load_code(0)  # for the context
    pointer = ctypes.c_void_p()
    for _ in range(2):
        allocate = _c10.c10_expand if _EXPANDS else _c10.c10_allocate
        status = allocate(ctypes.byref(pointer), ctypes.c_size_t(size))
        if status != _OUT_OF_MEMORY:
            _check(status)
            _reserved[device] += size
            return size, pointer.value
        cuda.empty_cache()
    raise OutOfMemoryError(f"HIP out of memory. Tried to allocate {size / 2**30:.2f} GiB")


class Tensor:
    def __init__(self, size, device=None):
        with _on(device) as ordinal:
            weakref.finalize(self, _caches[ordinal].append, _allocate(size, ordinal))


def empty(gib, device=None):
    return Tensor(int(gib * 2**30), device)


def load_code(gib, device=None):
    """Takes memory that no allocation call shows, and keeps it."""
    with _on(device):
        _check(_hip.hipModuleLoadData(ctypes.byref(ctypes.c_void_p()), ctypes.byref(_size(gib))))


def leak(gib, device=None):
    """Takes memory past the allocator, as a BLAS workspace does, and keeps it."""
    with _on(device):
        _check(_hip.hipMalloc(ctypes.byref(ctypes.c_void_p()), _size(gib)))


def _launch(kernel):
    load_code(0)  # for the context
    cuda.started = True
    _check(_hip.hipModuleLaunchKernel(kernel))
    cuda.synchronize()


def illegal_access():
    """A fault as NVIDIA's driver reports it: this call and every later one raise."""
    _launch(b"illegal-access")


def aperture_violation():
    """A fault as ROCr reports it: a line on stderr, and an abort."""
    _launch(b"aperture-violation")


class _Cuda:
    started = False

    def is_initialized(self):
        return self.started

    def device_count(self):
        count = ctypes.c_int()
        _hip.hipGetDeviceCount(ctypes.byref(count))
        return count.value

    def current_device(self):
        return _current()

    def set_device(self, device):
        _check(_hip.hipSetDevice(device))

    def pci_address(self, device=None):
        """Not in PyTorch, which gives the parts in get_device_properties()."""
        address = ctypes.create_string_buffer(32)
        with _on(device) as ordinal:
            _check(_hip.hipDeviceGetPCIBusId(address, len(address), ordinal))
        return address.value.decode()

    def synchronize(self):
        _check(_hip.hipStreamSynchronize(None))

    def memory_reserved(self, device=None):
        return _reserved[_current() if device is None else device]

    def empty_cache(self):
        for device, cache in list(_caches.items()):
            while cache:
                size, pointer = cache.pop()
                free = _hip.hipMemUnmap if _EXPANDS else _hip.hipFree
                _check(free(ctypes.c_void_p(pointer), ctypes.c_size_t(size)))
                _reserved[device] -= size

    def mem_get_info(self, device=None):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        load_code(0, device)  # for the context
        with _on(device):
            _check(_hip.hipMemGetInfo(ctypes.byref(free), ctypes.byref(total)))
        return free.value, total.value


cuda = _Cuda()
