"""The shape of test_heavy.py for the emulated card: inputs, a compile, and then the peak.

The `torch` here is the stand-in from tests/emulator/python. Sleeping stands for compiling, so that
the suite behaves on two cores as it would on sixteen.
"""

import time

import pytest
import torch


@pytest.mark.parametrize("input_gib", [0.125, 0.25, 0.5, 1])
@pytest.mark.parametrize("variant", range(16))
def test_kernel(input_gib, variant):
    inputs = torch.empty(input_gib)
    time.sleep(1)
    reference = [torch.empty(2 * input_gib) for _ in range(2)]
    time.sleep(0.05)
    assert inputs not in reference
