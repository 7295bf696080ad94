"""Cases that tune their kernels while they hold their tensors.

A tuning compiles and times 10 to 24 configurations, one after another. There are over 300 distinct
compiles, and the peaks run from 50 MiB to 13 GiB. The last cases hold little, and keep the GPU busy.
Nothing here knows about any scheduler. Use an empty TRITON_CACHE_DIR for every run.
"""

import functools
import itertools

import pytest
import torch
import triton
import triton.language as tl
import triton.testing

MIB = 2**20

each_dtype = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=["f16", "bf16"])


def tuned(key, **choices):
    configs = []
    for values in itertools.product(*choices.values()):
        chosen = dict(zip(choices, values))
        options = {name: chosen.pop(name) for name in choices if name.startswith("num_")}
        configs.append(triton.Config(chosen, **options))
    timer = functools.partial(triton.testing.do_bench, warmup=2, rep=10)
    return triton.autotune(configs, key, do_bench=timer)


@tuned(["height"], ROWS=[64, 128], COLS=[64, 128], DEPTH=[32, 64], num_stages=[2, 3, 4])
@triton.jit
def linear_kernel(X, Weight, Out, height, WIDTH: tl.constexpr, ACTIVATION: tl.constexpr,
                  ROWS: tl.constexpr, COLS: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) // (WIDTH // COLS)).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    cols = tl.program_id(0) % (WIDTH // COLS) * COLS + tl.arange(0, COLS)
    acc = tl.zeros([ROWS, COLS], tl.float32)
    for start in range(0, WIDTH, 2 * DEPTH):
        for step in tl.static_range(2):
            inner = start + step * DEPTH + tl.arange(0, DEPTH)
            x = tl.load(X + rows[:, None] * WIDTH + inner[None, :], rows[:, None] < height, 0.0)
            acc = tl.dot(x, tl.load(Weight + inner[:, None] * WIDTH + cols[None, :]), acc)
    if ACTIVATION == "relu":
        acc = tl.maximum(acc, 0.0)
    if ACTIVATION == "silu":
        acc = acc * tl.sigmoid(acc)
    tl.store(Out + rows[:, None] * WIDTH + cols[None, :], acc.to(Out.dtype.element_ty))


@tuned(["batch"], ROWS=[32, 64, 128], COLS=[16, 32, 64], num_stages=[1, 2])
@triton.jit
def attention_kernel(X, Out, batch, scale, SEQ: tl.constexpr, DIM: tl.constexpr,
                     CAUSAL: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * SEQ * DIM
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    dims = tl.arange(0, DIM)
    query = tl.load(X + base + rows[:, None] * DIM + dims[None, :])
    top = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    acc = tl.zeros([ROWS, DIM], tl.float32)
    for start in range(0, SEQ, 2 * COLS):
        for step in tl.static_range(2):
            cols = start + step * COLS + tl.arange(0, COLS)
            keys = tl.load(X + base + cols[:, None] * DIM + dims[None, :])
            scores = tl.dot(query, tl.trans(keys)) * scale
            if CAUSAL:
                scores = tl.where(rows[:, None] >= cols[None, :], scores, -1e30)
            higher = tl.maximum(top, tl.max(scores, 1))
            shares = tl.exp(scores - higher[:, None])
            kept = tl.exp(top - higher)
            total = total * kept + tl.sum(shares, 1)
            acc = tl.dot(shares.to(keys.dtype), keys, acc * kept[:, None])
            top = higher
    place = Out + base + rows[:, None] * DIM + dims[None, :]
    tl.store(place, (acc / total[:, None]).to(Out.dtype.element_ty))


@tuned(["height"], ROWS=[2, 4], TILE=[128, 256, 512], num_warps=[2, 4])
@triton.jit
def layer_norm_kernel(X, Out, height, WIDTH: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH
    sums = tl.zeros([ROWS], tl.float32)
    squares = tl.zeros([ROWS], tl.float32)
    for start in tl.static_range(0, WIDTH, TILE):
        x = tl.load(X + rows + start + tl.arange(0, TILE)[None, :]).to(tl.float32)
        sums += tl.sum(x, 1)
        squares += tl.sum(x * x, 1)
    mean = sums / WIDTH
    scale = tl.rsqrt(squares / WIDTH - mean * mean + 1e-5)
    for start in tl.static_range(0, WIDTH, TILE):
        places = rows + start + tl.arange(0, TILE)[None, :]
        y = (tl.load(X + places).to(tl.float32) - mean[:, None]) * scale[:, None]
        tl.store(Out + places, y.to(Out.dtype.element_ty))


@tuned(["height"], ROWS=[1, 2, 4, 8, 16], TILE=[128, 256])
@triton.jit
def running_sum_kernel(X, Out, height, WIDTH: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr):
    rows = (tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS))[:, None] * WIDTH
    carried = tl.zeros([ROWS], tl.float32)
    for start in tl.static_range(0, WIDTH, TILE):
        places = rows + start + tl.arange(0, TILE)[None, :]
        x = tl.load(X + places).to(tl.float32)
        tl.store(Out + places, (tl.cumsum(x, 1) + carried[:, None]).to(Out.dtype.element_ty))
        carried += tl.sum(x, 1)


@triton.jit
def fixed_point_kernel(X, Out, steps, TILE: tl.constexpr):
    places = tl.program_id(0) * TILE + tl.arange(0, TILE)
    square = tl.load(X + places)
    root = square
    for _ in range(steps):
        root = 0.5 * (root + square / root)
    tl.store(Out + places, root)


def random_input(mib, dtype, *shape):
    x = torch.randn(mib * MIB // 2, device="cuda", dtype=dtype)
    return x.view(-1, *shape)


def assert_close(out, expected):
    error = (expected - out).abs_().max().item()
    assert error < 0.02 * max(expected.max().item(), -expected.min().item())


@pytest.mark.parametrize("mib", [8, 16, 64, 960])
@pytest.mark.parametrize("activation", ["none", "relu", "silu"])
@each_dtype
def test_linear(mib, activation, dtype):
    width = 512
    x = random_input(mib, dtype, width)
    weight = torch.randn(width, width, device="cuda", dtype=dtype) / width**0.5
    expected = x.float() @ weight.float()
    if activation != "none":
        getattr(torch.nn.functional, activation)(expected, inplace=True)
    out = torch.empty_like(x)

    def grid(meta):
        return (len(x) // meta["ROWS"] * (width // meta["COLS"]),)

    linear_kernel[grid](x, weight, out, len(x), width, activation)
    assert_close(out, expected)


@pytest.mark.parametrize("mib", [8, 16, 64, 960])
@pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])
@each_dtype
def test_attention(mib, causal, dtype):
    seq, dim = 256, 64
    x = random_input(mib, dtype, 1, seq, dim)
    wide = x.float()
    expected = torch.nn.functional.scaled_dot_product_attention(wide, wide, wide, is_causal=causal)
    out = torch.empty_like(x)
    attention_kernel[lambda meta: (len(x), seq // meta["ROWS"])](
        x, out, len(x), dim**-0.5, seq, dim, causal
    )
    assert_close(out, expected)


@pytest.mark.parametrize("mib", [8, 16, 64, 960])
@pytest.mark.parametrize("width", [1024, 2048, 4096])
@each_dtype
def test_layer_norm(mib, width, dtype):
    x = random_input(mib, dtype, width)
    expected = torch.nn.functional.layer_norm(x.float(), (width,))
    out = torch.empty_like(x)
    layer_norm_kernel[lambda meta: (len(x) // meta["ROWS"],)](x, out, len(x), width)
    assert_close(out, expected)


@pytest.mark.parametrize("mib", [8, 16, 64, 1856])
@pytest.mark.parametrize("width", [1024, 2048])
@each_dtype
def test_running_sum(mib, width, dtype):
    x = random_input(mib, dtype, width)
    expected = x.float().cumsum(1)
    out = torch.empty_like(x)
    running_sum_kernel[lambda meta: (len(x) // meta["ROWS"],)](x, out, len(x), width)
    assert_close(out, expected)


@pytest.mark.parametrize("launches", [16, 24, 32, 40, 48, 56, 64, 72])
@pytest.mark.parametrize("tile", [256, 512, 1024, 2048])
def test_fixed_point(launches, tile):
    x = torch.rand(3 * MIB, device="cuda") + 1
    out = torch.empty_like(x)
    for _ in range(launches):
        fixed_point_kernel[(len(x) // tile,)](x, out, 4096, tile)
    assert_close(out, x.sqrt())
