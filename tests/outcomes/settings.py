"""The variables that steer the check. Each can also be given to make."""

import os

DEFAULT_SEEDS = "1-200"


def parse_seeds(text):
    """Takes ranges and single seeds, as in "1-20,37"."""
    seeds = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        seeds += range(int(first), int(last or first) + 1)
    return seeds


SEEDS = parse_seeds(os.environ.get("OUTCOME_SEEDS") or DEFAULT_SEEDS)
# A gated run that takes more seconds than this has hung.
LIMIT = float(os.environ.get("OUTCOME_LIMIT") or 120)
# Another build's bin/gpugate, to check with this build's emulator.
GPUGATE = os.environ.get("OUTCOME_GPUGATE")
# A folder that gets each seed's files, and the output of its gated runs.
KEEP = os.environ.get("OUTCOME_KEEP")
