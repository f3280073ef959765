"""Learning from exact statistics, with the settings that the paper's theorems call for."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from psrf_hmm.errors import InputError, warn
from psrf_hmm.hankel.exact.core import String, core_tests, find_probes, flatten, linear_form, random_walks
from psrf_hmm.hankel.exact.statistics import check_size, exact_statistics
from psrf_hmm.learning.spectral.methods.base import Method, check_supported, find_ranks
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import refuse_inputs

_TOLERANCE = 1e-9  # a tenth of what is promised, since the check sees only a sample
_NOT_ROUNDING = 1e-6
_N_WALKS, _LONG_WALK, _SHORT_WALK = 16, 1000, 6
_LONGEST_STRING = 64
_N_SAMPLED_TESTS, _SAMPLED_TEST_LENGTH = 64, 12


def fit_exactly(method: Method, truth: ExactModel) -> PredictiveStateModel:
    """Solve the exact statistics of a linear model.

    A rank or a projection that is given is used as it is, and may well give an approximation. Otherwise
    the result is compared with the model along sampled sequences. Options that cannot be exact are
    refused, and where rounding errors grow less of f is used, with a warning.
    """
    options, form = method.options, linear_form(truth)
    if options.basis.history_features is not None or options.basis.test_features is not None:
        raise InputError(
            "fit_oracle works on exact strings, not on features. Leave out history_features and "
            "test_features, or fit to a sample of the model."
        )
    refuse_inputs(() if options.f is None else options.f._input_names(), "fit_oracle")
    tests = options.basis.tests or _all_strings(form, options.test_length, as_tests=True)
    histories = options.basis.histories or _all_strings(form, options.history_length, as_tests=False)
    f = None if options.f is None else options.f.bind(Sequences(*flatten(histories or []), truth._alphabet))
    is_constrained = bool(tests or histories or options.n_relevant)
    # Moving windows cannot give f its whole past, and would miss states that only the start reaches.
    stationary, equal = bool(histories) and f is None and not options.prefixes, not histories
    tests = tests or _automatic_tests(form, with_long=method.needs_long_tests and options.rank is None)
    if not histories:
        histories, _, met_every_cell = find_probes(form, f, truth._alphabet)
        if not met_every_cell:
            warn("f has too many cells to visit them all, so some may be predicted wrongly. Use a shorter f.")
    statistics = exact_statistics(truth, f, tests, histories, stationary=stationary, equal_weights=equal)
    candidates = method.solve_exact(statistics, find_ranks(statistics))
    if method.may_be_approximate:
        return next(candidates)
    if options.rank is None:
        return _first_exact(truth, candidates, is_constrained)
    model = next(candidates)
    check_supported(options.rank, model.rank_)
    return model


def _automatic_tests(form: LinearForm, with_long: bool) -> list[String]:
    """Return core tests. Long ones tell slow states apart, which a state of bare predictions needs."""
    tests: list[String] = [(event,) for event in range(len(form.operators) + (form.ends is not None))]
    tests += core_tests(form)
    if with_long:
        walks = random_walks(form, _N_SAMPLED_TESTS, _LONG_WALK, np.random.default_rng(2))
        tests += [tuple(walk[-_SAMPLED_TEST_LENGTH:].tolist()) for walk in walks if len(walk)]
    return list(dict.fromkeys(tests))


def _all_strings(form: LinearForm, longest: int | None, as_tests: bool) -> list[String] | None:
    """Return every history or non-empty test up to a length, shortest first, or None for "auto"."""
    name = "test_length" if as_tests else "history_length"
    n_symbols = len(form.operators)
    if longest is None:
        return None
    if longest > _LONGEST_STRING:
        raise InputError(f"{name} is {longest}. Give at most {_LONGEST_STRING}, or leave it as 'auto'.")
    count = sum(n_symbols**size for size in range(longest + 1))
    check_size(count if as_tests else n_symbols, n_symbols if as_tests else count, form)
    if not as_tests:
        return [string for size in range(longest + 1) for string in product(range(n_symbols), repeat=size)]
    events = range(n_symbols + (form.ends is not None))
    return [test for size in range(longest) for test in product(*[range(n_symbols)] * size, events)]


def _first_exact(
    truth: ExactModel, candidates: Iterator[PredictiveStateModel], is_constrained: bool
) -> PredictiveStateModel:
    """Return the first candidate that matches the truth, or else the closest. Refuse options that miss it."""
    walks = random_walks(linear_form(truth), _N_WALKS, _LONG_WALK, np.random.default_rng(1), (0.0, 0.1))
    long, short = (
        Sequences(*flatten([walk[:length] for walk in walks]), truth._alphabet)
        for length in (_LONG_WALK, _SHORT_WALK)
    )
    tried: list[tuple[float, PredictiveStateModel]] = []
    for model in candidates:
        tried.append((_largest_error(truth, model, long), model))
        if tried[-1][0] <= _TOLERANCE:
            break
    (first_error, first), (error, best) = tried[0], min(tried, key=lambda pair: pair[0])
    if is_constrained and (miss := _largest_error(truth, best, short)) > _NOT_ROUNDING:
        raise InputError(
            f"These settings cannot reproduce the model: a probability is off by {miss:.2g}. The tests and "
            "histories are not core, or n_relevant is more than f has. Leave them as 'auto', or give a rank "
            "to accept an approximation."
        )
    if error > 10 * _TOLERANCE:
        warn(
            f"Predictions miss the model's by up to {error:.2g} within {_LONG_WALK:,} steps. Leave the "
            "settings as 'auto', try another method, or convert the model with to_psr."
        )
    elif best is not first:
        warn(
            f"With {first.n_relevant_} directions of f, this method missed the model by "
            f"{first_error:.2g} within {_LONG_WALK:,} steps, so it uses {best.n_relevant_}. to_psrf may "
            "keep more of f."
        )
    return best


def _largest_error(truth: ExactModel, model: SequenceModel, walks: Sequences) -> float:
    return float(np.abs(np.exp(model._event_log_probs(walks)) - np.exp(truth._event_log_probs(walks))).max())
