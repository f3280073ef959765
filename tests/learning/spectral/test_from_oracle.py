import warnings

import numpy as np
import pytest
from brute_force import all_strings, random_parameters

import psrf_hmm as ph
from psrf_hmm.errors import InputError, PsrfWarning, TooLargeError
from psrf_hmm.state import LastSymbols, Position, Predictions

METHODS = ["whitened", "svd", "direct", "angles"]


def nothing(history):
    return [0.0]


def fit(truth, f=None, **settings):
    if f is None and (settings.get("method") == "angles" or "projection" in settings):
        f = nothing  # Only PSRF has these methods.
    learner = ph.PSR(**settings) if f is None else ph.PSRF(f, **settings)
    return learner.fit_oracle(ph.HankelOracle(truth))


def largest_error(truth, model):
    walks = truth.sample(30, length=400, random_state=5)
    histories = [*all_strings(len(truth.alphabet_), 2), *list(walks)[:3]]
    histories = [history for history in histories if np.isfinite(truth.prefix_log_prob([history, []])[0])]
    return max(
        np.abs(np.exp(-truth.surprise(walks)) - np.exp(-model.surprise(walks))).max(),
        *(np.abs(truth.predict_next(history) - model.predict_next(history)).max() for history in histories),
    )


def state_function(kind, truth):
    relevant = Predictions(truth, [[0], [1]])
    irrelevant = Predictions(ph.HMM(**random_parameters(99, 4, 3)), [[0], [1]])
    kinds = {"relevant": relevant, "irrelevant": irrelevant, "mixed": irrelevant + relevant}
    return {**kinds, "none": None, "one-hot": LastSymbols(2), "position": Position()}[kind]


@pytest.mark.filterwarnings("ignore:With . directions of f")
@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("kind", ["none", "relevant", "irrelevant", "mixed", "one-hot", "position"])
@pytest.mark.parametrize("method", METHODS)
def test_automatic_settings_reproduce_the_model(method, kind, terminates):
    truth = ph.HMM(**random_parameters(3, 4, 3, terminates))
    assert largest_error(truth, fit(truth, state_function(kind, truth), method=method)) < 1e-8


@pytest.mark.parametrize(
    ("method", "rank", "n_relevant"), [("angles", 4, 2), ("svd", 6, 4), ("direct", 6, 4)]
)
def test_automatic_sizes_are_those_of_the_theorems(method, rank, n_relevant):
    truth = ph.HMM(**random_parameters(3, 4, 3))
    model = fit(truth, state_function("mixed", truth), method=method)
    assert (model.rank_, model.n_relevant_) == (rank, n_relevant)


@pytest.mark.parametrize("statistics", ["windows", "prefixes"])
@pytest.mark.parametrize("method", METHODS)
def test_a_given_rank_and_lengths(endless_hmm, method, statistics):
    model = fit(endless_hmm, method=method, rank=2, history_length=2, test_length=2, statistics=statistics)
    assert np.exp(model.score([0, 1, 2, 2])) == pytest.approx(0.018341, abs=5e-7)


def test_a_low_rank_is_accepted_as_an_approximation(endless_hmm):
    assert fit(endless_hmm, method="svd", rank=1).rank_ == 1


def test_f_is_given_up_where_rounding_errors_grow():
    n_warned = 0
    for seed in range(6):
        parameters = random_parameters(seed, 5, 3)
        parameters["transitions"] = 0.999 * np.eye(5) + 0.001 * parameters["transitions"]
        truth = ph.HMM(**parameters)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PsrfWarning)
            model = fit(truth, Predictions(truth, [[0], [1]]), method="direct")
        assert largest_error(truth, model) < 1e-8
        assert bool(caught) == (model.n_relevant_ < 2)
        n_warned += len(caught)
    assert n_warned


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "svd", "rank": 3}, "support at most 2"),
        ({"rank": 3}, "support at most 2"),
        ({"method": "svd", "tests": [(0,)]}, "not core"),
        ({"histories": [()]}, "not core"),
        ({"method": "direct", "tests": [(0,), (1,)], "histories": [()]}, "square"),
        ({"method": "direct", "tests": [(0,), (1,), (2,)], "histories": [(), (0,), (1,)]}, "invertible"),
        ({"method": "qr"}, "method is"),
        ({"rank": 0}, "rank"),
        ({"tests": []}, "empty"),
        ({"tests": [(3,)]}, "3 is not in the alphabet"),
        ({"projection": (np.eye(2), None)}, "needs tests="),
    ],
)
def test_settings_that_cannot_work(endless_hmm, settings, message):
    with pytest.raises(InputError, match=message):
        fit(endless_hmm, **settings)


def test_a_huge_basis_is_refused(endless_hmm):
    with pytest.raises(TooLargeError):
        fit(endless_hmm, history_length=40)
