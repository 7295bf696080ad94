"""Prints what AMD SMI says of each GPU: by PCI address, the totals and the uses of three heaps."""

import ctypes
import json
from ctypes import byref, c_uint32, c_uint64, c_void_p

AMD_GPUS = 2

smi = ctypes.CDLL("libamd_smi.so")


def handles(function, *owner):
    count, found = c_uint32(16), (c_void_p * 16)()
    assert function(*owner, byref(count), found) == 0
    return [c_void_p(handle) for handle in found[: count.value]]


def number(function, *arguments):
    value = c_uint64()
    assert function(*arguments, byref(value)) == 0
    return value.value


assert smi.amdsmi_init(c_uint64(AMD_GPUS)) == 0
figures = {}
for socket in handles(smi.amdsmi_get_socket_handles):
    for gpu in handles(smi.amdsmi_get_processor_handles, socket):
        bus = number(smi.amdsmi_get_gpu_bdf_id, gpu) >> 8 & 0xFF
        figures[f"0000:{bus:02x}:00.0"] = [
            [number(function, gpu, heap) for heap in range(3)]
            for function in (smi.amdsmi_get_gpu_memory_total, smi.amdsmi_get_gpu_memory_usage)
        ]
print(json.dumps(figures))
