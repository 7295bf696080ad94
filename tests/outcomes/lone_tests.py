"""Runs each named test in a process of its own, one after another, and reports to NAME.xml.

The processes are forked from this one, which has imported pytest and nothing of the suite.
"""

import os
import sys

import pytest

if __name__ == "__main__":
    for name in sys.argv[1:]:
        if os.fork() == 0:
            options = ["-q", "-p", "no:cacheprovider", "--assert=plain", "--tb=line"]
            status = pytest.main([*options, "-k", name, f"--junitxml={name}.xml"])
            sys.stdout.flush()
            os._exit(status)
        os.wait()
