"""Each test compiles a kernel of its own with IREE, and runs it with a peak of 1 to 12 GiB.

    pip install pytest pytest-xdist iree-base-compiler iree-base-runtime
    gpugate run -- pytest -n 16 test_iree.py

TARGET names your card. Where kernels are not executed, as in an emulator, set CHECK_VALUES=0.
"""

import os

import iree.compiler
import iree.runtime
import pytest

TARGET = os.environ.get("TARGET", "gfx1100")
ROWS_IN_A_GIB = 2**30 // (4096 * 4)

# The barrier keeps the table in memory, between the kernel that fills it and the one that reads it.
SOURCE = """
func.func @main() -> tensor<4xi32> {{
  %empty = tensor.empty() : tensor<{rows}x4096xi32>
  %filled = linalg.generic {{
    indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]
  }} outs(%empty : tensor<{rows}x4096xi32>) {{
  ^bb0(%unused: i32):
    %j = linalg.index 1 : index
    %column = arith.index_cast %j : index to i32
    %factor = arith.constant {factor} : i32
    %product = arith.muli %column, %factor : i32
    linalg.yield %product : i32
  }} -> tensor<{rows}x4096xi32>
  %table = util.optimization_barrier %filled : tensor<{rows}x4096xi32>
  %corner = tensor.extract_slice %table[{last}, 0] [1, 4] [1, 1]
    : tensor<{rows}x4096xi32> to tensor<4xi32>
  return %corner : tensor<4xi32>
}}
"""


def compile_kernel(gib, factor):
    """Starts iree-compile, which needs no GPU."""
    rows = gib * ROWS_IN_A_GIB
    source = SOURCE.format(rows=rows, last=rows - 1, factor=factor)
    flags = ["--iree-hal-target-device=hip", f"--iree-rocm-target={TARGET}"]
    return iree.compiler.compile_str(source, extra_args=flags)


@pytest.mark.parametrize("factor", range(2, 8))
@pytest.mark.parametrize("gib", range(1, 13))
def test_table(gib, factor):
    binary = compile_kernel(gib, factor)
    corner = iree.runtime.load_vm_flatbuffer(binary, driver="hip").main().to_host()
    assert corner.shape == (4,)
    if os.environ.get("CHECK_VALUES") != "0":
        assert list(corner) == [0, factor, 2 * factor, 3 * factor]
