"""Evaluates each line of input, and prints the value. `hip` is the runtime; sizes are in MiB."""

import ctypes
import sys
import threading
from ctypes import byref, c_size_t, c_uint64, c_void_p

RELEASE_THRESHOLD = 4

hip = ctypes.CDLL("libamdhip64.so")
blocks = []
stream = c_void_p()
kept = {}
stream_may_go_on = threading.Event()


def size(mib):
    return c_size_t(int(mib * 2**20))


def first_failure(statuses):
    return next(filter(None, statuses), 0)


def malloc(mib, function=None):
    blocks.append(c_void_p())
    return (function or hip.hipMalloc)(byref(blocks[-1]), size(mib))


def keep_freed_blocks():
    pool = c_void_p()
    hip.hipStreamCreate(byref(stream))
    hip.hipDeviceGetDefaultMemPool(byref(pool), 0)
    return hip.hipMemPoolSetAttribute(pool, RELEASE_THRESHOLD, byref(c_uint64(2**64 - 1)))


def malloc_async(mib):
    blocks.append(c_void_p())
    return hip.hipMallocAsync(byref(blocks[-1]), size(mib), stream)


def free_async(some):
    return first_failure(hip.hipFreeAsync(block, stream) for block in some)


def keep_stream_busy():
    """Until `stream_may_go_on` is set."""
    kept["wait"] = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: stream_may_go_on.wait())
    return hip.hipLaunchHostFunc(stream, kept["wait"], None)


def fill():
    return hip.hipMemset(blocks[0], 0, size(1)) or hip.hipDeviceSynchronize()


def round_trip(mib):
    """1 if what is copied to the last block, and on to the first, comes back."""
    sent = (bytes(range(251)) * (size(mib).value // 251 + 1))[: size(mib).value]
    received = ctypes.create_string_buffer(len(sent))
    hip.hipMemcpyHtoD(blocks[-1], sent, size(mib))
    hip.hipMemcpyDtoD(blocks[0], blocks[-1], size(mib))
    hip.hipMemcpyDtoH(received, blocks[0], size(mib))
    return int(received.raw == sent)


def launch_graph_that_allocates(mib):
    graph, runnable = c_void_p(), c_void_p()
    return (
        hip.hipStreamCreate(byref(stream))
        or hip.hipStreamBeginCapture(stream, 0)
        or malloc_async(mib)
        or hip.hipStreamEndCapture(stream, byref(graph))
        or hip.hipGraphInstantiate(byref(runnable), graph, None, None, c_size_t(0))
        or hip.hipGraphLaunch(runnable, stream)
        or hip.hipStreamSynchronize(stream)
    )


def load(path, mode=ctypes.RTLD_LOCAL):
    kept[path] = ctypes.CDLL(path, mode)
    return 0


for line in sys.stdin:
    print(eval(line), flush=True)
