"""Learning from exact statistics, with the settings that the paper's theorems call for."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from psrf_hmm.errors import InputError, PsrfWarning
from psrf_hmm.hankel.exact.core import String, core_tests, find_probes, flatten, random_walks
from psrf_hmm.hankel.exact.statistics import check_size, exact_statistics, linear_form
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.spectral.methods import paper
from psrf_hmm.learning.spectral.methods.whitened import solve_whitened
from psrf_hmm.learning.subspaces import ROUNDING, dense, unit_rows
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.linear_form import LinearForm
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import StateFunction
from psrf_hmm.validation import whole_number_or_auto

_METHODS = ("whitened", "svd", "direct", "angles")
_TOLERANCE = 1e-9  # a tenth of what is promised, since the check sees only a sample
_NOT_ROUNDING = 1e-6
_N_WALKS, _LONG_WALK, _SHORT_WALK = 16, 1000, 6
_LONGEST_STRING = 64
_N_SAMPLED_TESTS, _SAMPLED_TEST_LENGTH = 64, 12


class Oracle(Protocol):
    """What is needed of a ``HankelOracle``."""

    @property
    def model(self) -> SequenceModel: ...


class _Settings(NamedTuple):
    """None stands for "auto"."""

    method: str
    rank: int | None
    n_relevant: int | None
    f_scale: float
    choose_basis: bool


def fit_exactly(
    oracle: Oracle,
    f: StateFunction | None,
    *,
    method: str = "whitened",
    rank: int | str = "auto",
    n_relevant: int | str = "auto",
    tests: Sequence[String] | None = None,
    histories: Sequence[String] | None = None,
    history_length: int | str = "auto",
    test_length: int | str = "auto",
    f_scale: float = paper.DEFAULT_F_SCALE,
    projection: tuple[ArrayLike, ArrayLike | None] | None = None,
    statistics: str = "windows",
) -> PredictiveStateModel:
    """Solve the exact statistics of ``oracle.model``. The settings are those of ``PSRF``.

    A rank or a projection that is given is used as it is, and may well give an approximation. Otherwise
    the result is compared with the model along sampled sequences. Settings that cannot be exact are
    refused, and where rounding errors grow less of f is used, with a warning.

    Moving windows apply only without f, to histories that the caller chose: f depends on the whole past,
    and windows can miss states that only the start reaches.
    """
    if method not in _METHODS:
        raise InputError(f"method is {method!r}. Give one of {', '.join(map(repr, _METHODS))}.")
    if statistics not in ("windows", "prefixes"):
        raise InputError(f"statistics is {statistics!r}. Give 'windows' or 'prefixes'.")
    if projection is not None and (not isinstance(projection, tuple | list) or len(projection) != 2):
        raise InputError("projection must be a pair of matrices. Give projection=(U_T, U_f).")
    settings = _Settings(
        method,
        whole_number_or_auto(rank, "rank", 1),
        0 if f is None else whole_number_or_auto(n_relevant, "n_relevant", 0),
        f_scale,
        tests is None or histories is None,
    )
    truth, form = oracle.model, linear_form(oracle.model)
    tests = _all_strings(form, test_length, as_tests=True) if tests is None else tests
    histories = _all_strings(form, history_length, as_tests=False) if histories is None else histories
    if projection is not None and tests is None:
        raise InputError("The rows of U_T stand for tests. Give tests or test_length with projection.")
    if f is not None:
        f = f.bind(Sequences(*flatten(histories or []), truth._alphabet))
    basis_given, probing = tests is not None or histories is not None, histories is None
    if tests is None:
        tests = _automatic_tests(form, with_long=method == "direct" and settings.rank is None)
    if histories is None:
        histories, _, met_every_cell = find_probes(form, f)
        if not met_every_cell:
            warnings.warn(
                "f has too many cells to visit them all, so predictions may be wrong in the others. Use a "
                "shorter f.",
                PsrfWarning,
                stacklevel=3,
            )
    stationary = statistics == "windows" and f is None and not probing

    exact = exact_statistics(truth, f, tests, histories, stationary=stationary, equal_weights=probing)
    if projection is not None:
        return paper.solve_projected(exact, *projection)
    if settings.rank is not None:
        model = next(_candidates(exact, settings))
        paper.check_rank(settings.rank, model.rank_)
        return model
    return _first_exact(truth, _candidates(exact, settings), settings, basis_given)


def _automatic_tests(form: LinearForm, with_long: bool) -> list[String]:
    """Return core tests. Long ones tell slow states apart, which a state of bare predictions needs."""
    tests: list[String] = [(event,) for event in range(len(form.operators) + (form.ends is not None))]
    tests += core_tests(form)
    if with_long:
        walks = random_walks(form, _N_SAMPLED_TESTS, _LONG_WALK, np.random.default_rng(2))
        tests += [tuple(walk[-_SAMPLED_TEST_LENGTH:].tolist()) for walk in walks if len(walk)]
    return list(dict.fromkeys(tests))


def _all_strings(form: LinearForm, length: int | str, as_tests: bool) -> list[String] | None:
    """Return every history or non-empty test up to a length, shortest first, or None for "auto"."""
    name = "test_length" if as_tests else "history_length"
    longest, n_symbols = whole_number_or_auto(length, name, int(as_tests)), len(form.operators)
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


def _rank(*blocks: Any) -> int:
    rows = unit_rows(np.vstack(blocks))
    return int(np.linalg.matrix_rank(rows, tol=ROUNDING * np.linalg.norm(rows))) if len(rows) else 0


def _candidates(exact: HankelStatistics, settings: _Settings) -> Iterator[PredictiveStateModel]:
    """Yield the model that the settings call for, and then those that lean less on f, if that is allowed."""
    method, rank, n_relevant, f_scale, choose_basis = settings
    hankel, known = dense(exact.hankel), dense(exact.feature_hankel)
    rank_model, rank_joint = _rank(hankel), _rank(hankel, known)
    if not rank_model:
        raise InputError("None of the tests can follow any of the histories. Give others, or leave them out.")
    if method in ("svd", "direct"):
        yield _solve_whole(exact, method, rank, rank_joint, choose_basis)
        if exact.features is not None and choose_basis:
            yield _solve_whole(replace(exact, features=None), method, rank, rank_model, choose_basis)
        return
    if method == "whitened":
        # Its state always holds a constant, which n_relevant does not count.
        constant = exact.weights @ exact.histories
        most = _rank(known, constant) + _rank(hankel, constant) - _rank(hankel, known, constant) - 1
    else:
        most = rank_model + _rank(known) - rank_joint
    room = rank_model if rank is None else rank - (method == "whitened")
    if rank is not None and n_relevant is not None and n_relevant > room:
        raise InputError(f"n_relevant is {n_relevant}, but rank {rank} has room for {room}. Lower it.")
    for d in range(max(min(most, room), 0), -1, -1) if n_relevant is None else [n_relevant]:
        if method == "whitened":
            yield solve_whitened(exact, rank or rank_model + d + 1, d)
        else:
            solver = paper.PaperSolver(exact, rank or rank_model)
            yield solver.angles(rank or solver.supported_angles_rank, d, f_scale)


def _solve_whole(
    exact: HankelStatistics, method: str, rank: int | None, full_rank: int, choose_basis: bool
) -> PredictiveStateModel:
    """Run one of the methods that keep all of f."""
    if method == "svd":
        solver = paper.PaperSolver(exact, rank or full_rank)
        return solver.svd(rank or solver.supported_rank)
    if choose_basis:
        # With no noise, an unlikely test is as good as a likely one.
        levelled = replace(exact, tests=csr_array(unit_rows(dense(exact.tests).T).T))
        return paper.solve_direct(exact, paper.pivot_basis(levelled, rank or full_rank))
    model = paper.solve_direct(exact)
    if rank not in (None, model.rank_):
        raise InputError(
            f"rank is {rank}, but method='direct' has one dimension for each of the {model.rank_} "
            "histories. Leave rank as 'auto'."
        )
    return model


def _first_exact(
    truth: SequenceModel, candidates: Iterator[PredictiveStateModel], settings: _Settings, basis_given: bool
) -> PredictiveStateModel:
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
    if (basis_given or settings.n_relevant) and (miss := _largest_error(truth, best, short)) > _NOT_ROUNDING:
        raise InputError(
            f"These settings cannot reproduce the model: a probability is off by {miss:.2g}. The tests and "
            "histories are not core, or n_relevant is more than f has. Leave them as 'auto', or give a rank "
            "to accept an approximation."
        )
    if error > 10 * _TOLERANCE:
        warnings.warn(
            f"Predictions miss the model's by up to {error:.2g} within {_LONG_WALK:,} steps. Leave the "
            "settings as 'auto', try another method, or convert the model with to_psr.",
            PsrfWarning,
            stacklevel=4,
        )
    elif best is not first:
        warnings.warn(
            f"With {first.n_relevant_} directions of f, method={settings.method!r} missed the model by "
            f"{first_error:.2g} within {_LONG_WALK:,} steps, so it uses {best.n_relevant_}. to_psrf may "
            "keep more of f.",
            PsrfWarning,
            stacklevel=4,
        )
    return best


def _largest_error(truth: SequenceModel, model: SequenceModel, walks: Sequences) -> float:
    ours, theirs = (np.exp(each._event_log_probs(walks)) for each in (model, truth))
    return float(np.abs(ours - theirs).max())
