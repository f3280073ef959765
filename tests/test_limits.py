import subprocess
import sys

import pytest

# The container's limit is read once in a process, so each case needs its own.
PROGRAM = """
import os, proclimits
from psrf_hmm.limits import check_memory
os.sysconf = {{"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 8 * 10**6}}.get
container = {container}
proclimits.get_memory_budget = lambda: container and proclimits.MemoryBudget(container, 0, container)
check_memory(5e9, "It")
"""


@pytest.mark.parametrize(("container", "gigabytes"), [(None, 4), (2 * 10**9, 1), (20 * 10**9, 4)])
def test_the_limit_is_half_of_the_machine_or_of_a_smaller_container(container, gigabytes):
    command = [sys.executable, "-c", PROGRAM.format(container=container)]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert (
        f"TooLargeError: It would need about 5 GB, and the limit on this machine is {gigabytes} GB" in error
    )
