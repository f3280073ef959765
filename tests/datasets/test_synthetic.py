import numpy as np
import pytest
from brute_force import all_strings

import psrf_hmm as ph
from psrf_hmm.datasets import independent_tests, random_hmm


@pytest.mark.parametrize("topology", ["rand", "ring"])
def test_a_random_hmm_is_as_sparse_as_asked_and_fixed_by_its_seed(topology):
    one, same, other = (random_hmm(topology=topology, n_emissions=4, random_state=s) for s in (1, 1, 2))
    assert np.count_nonzero(one.transitions, axis=1).tolist() == [3] * 10
    assert np.count_nonzero(one.emissions, axis=1).tolist() == [4] * 10
    assert one.emissions.tolist() == same.emissions.tolist() != other.emissions.tolist()


def test_a_ring_moves_only_to_neighbours():
    sources, targets = np.nonzero(random_hmm(topology="ring").transitions)
    assert set((targets - sources) % 10) == {0, 1, 9}


@pytest.mark.parametrize("seed", range(5))
def test_the_chosen_tests_have_independent_predictions(seed):
    model = random_hmm(4, 2, random_state=seed)
    tests = independent_tests(model, 4, random_state=seed)
    block = [np.exp(model.log_prob([[*history, *test] for test in tests])) for history in all_strings(2, 4)]
    assert np.linalg.matrix_rank(block) == 4


def test_what_cannot_be_made_is_refused(endless_hmm):
    with pytest.raises(ph.InputError, match="only 2 independent tests"):
        independent_tests(endless_hmm, 3)
    with pytest.raises(ph.InputTypeError, match="not a linear model"):
        independent_tests("hmm", 1)
    with pytest.raises(ph.InputError, match="topology"):
        random_hmm(topology="star")
    with pytest.raises(ph.TooLargeError):
        random_hmm(10**7)
