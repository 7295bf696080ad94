"""Tests that fail on an NVIDIA GPU with 24 GiB free, each in its own way, among some that pass."""

import ctypes

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def store_far_away(pointer):
    tl.store(pointer + (1 << 40), 1.0)


@triton.jit
def multiply(a, b, out, depth, BLOCK: tl.constexpr, STEP: tl.constexpr):
    rows, steps = tl.arange(0, BLOCK), tl.arange(0, STEP)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for at in range(0, depth, STEP):
        left = tl.load(a + rows[:, None] * depth + (at + steps)[None, :])
        right = tl.load(b + (at + steps)[:, None] * BLOCK + rows[None, :])
        total += tl.dot(left, right)
    tl.store(out + rows[:, None] * BLOCK + rows[None, :], total)


def allocate_past_pytorch(gib):
    torch.zeros(1, device="cuda")
    size = ctypes.c_size_t(gib << 30)
    if ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), size):
        raise RuntimeError("CUDA_ERROR_OUT_OF_MEMORY")


def test_illegal_access():
    store_far_away[(1,)](torch.zeros(1, device="cuda"))
    torch.cuda.synchronize()


def test_too_much_shared_memory():
    a = torch.ones(128, 4096, dtype=torch.float16, device="cuda")
    out = torch.empty(128, 128, device="cuda")
    multiply[(1,)](a, a, out, 4096, BLOCK=128, STEP=256, num_stages=4, num_warps=8)


def test_leaks_without_end():
    while True:
        allocate_past_pytorch(1)


def test_leaks_some():
    allocate_past_pytorch(3)


def test_oversized():
    torch.ones(30 << 30, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("case", range(64))
def test_sound(case):
    values = torch.ones((case % 4 + 1) << 28, device="cuda")
    assert (values * 2)[-1].item() == 2
