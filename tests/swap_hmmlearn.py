"""A pytest plugin that runs hmmlearn's own tests on the drop-in classes. See test_hmmlearns_suite.py."""

import numpy as np
import pytest
from hmmlearn import hmm

from psrf_hmm import drop_in

# The tests that cannot apply, and why. Each must fail, which also shows that the classes were swapped.
CANNOT_APPLY = {
    "test_underflow_from_scaling[scaling]": "It wants an outlier to underflow, and our kernels score it.",
}


def pytest_configure():
    for name in drop_in.__all__:
        setattr(hmm, name, getattr(drop_in, name))


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in CANNOT_APPLY:
            item.add_marker(pytest.mark.xfail(reason=CANNOT_APPLY[item.name], strict=True))


@pytest.fixture(autouse=True)
def seeded_and_swapped(request):
    np.random.seed(0)  # The tests draw from the global generator.  # noqa: NPY002
    used = vars(getattr(request.module, "hmm", request.module))
    names = used.keys() & drop_in.__all__
    assert names and all(used[name] is getattr(drop_in, name) for name in names)
