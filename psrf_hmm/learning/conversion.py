"""Exact conversion of a linear model to a PSR or a PSR-f, checked against its source."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Advice, warn
from psrf_hmm.hankel.exact.core import event_readout, flatten, random_walks, writable
from psrf_hmm.hankel.exact.oracle import HankelOracle
from psrf_hmm.hankel.exact.relevance import Examination
from psrf_hmm.kernels.psr.probes import spread_errors
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.converted import ConvertedModel, change_coordinates
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state import Constant
from psrf_hmm.state.base import StateFunction

CHECKED_LENGTH = 10_000
# Errors come in rare bursts, so the check is a hundred times stricter than the promise of 1e-8.
ALLOWED_ERROR = 1e-10
_MOST_SEQUENCES, _CHECK_OPERATIONS = 16, 4e8
_GAIN_ROUNDS = 4


def to_psr(model: SequenceModel) -> Any:
    """Return the same distribution as a PSR, with the shortest state that predicts as the model does.

    Parameters
    ----------
    model : SequenceModel
        Any that ``HankelOracle`` takes, such as an ``HMM``.

    Returns
    -------
    SequenceModel
        With ``rank_``, ``start``, ``operators`` of shape (n_symbols, rank, rank) and ``readout``. That of a
        ``ControlledHMM`` takes actions, and has an operator for each action and symbol.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> twins = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.3, 0.7]], [[0.25, 0.75], [0.25, 0.75]])
    >>> psr = to_psr(twins)
    >>> psr.rank_, psr.predict_next([0, 1])
    (1, array([0.25, 0.75]))
    """
    oracle = HankelOracle(model)
    return oracle._given_actions(ConvertedModel(oracle.model, *_shortest_coordinates(oracle)))


def to_psrf(model: SequenceModel, f: Any) -> Any:
    """Return the same distribution as a PSR-f, which reads the exactly relevant part of its state from f.

    The result is checked against the model on long sequences. Where rounding errors grow, fewer directions
    of f are used, with a warning. It also warns if no more than a constant is relevant.

    Parameters
    ----------
    model : SequenceModel
        Any that ``HankelOracle`` takes, such as an ``HMM``.
    f : StateFunction, or a callable from a tuple of labels to a vector

    Returns
    -------
    SequenceModel
        With ``rank_`` (k), ``n_relevant_`` (d), and ``operators`` of shape (n_symbols, k - d, k).

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> hmm = ph.HMM([0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]])
    >>> psrf = to_psrf(hmm, ph.state.Predictions(hmm, [[0]]))
    >>> psrf.rank_, psrf.n_relevant_, np.exp(psrf.log_prob([[0, 1, 2]]))
    (2, 1, array([0.0401]))
    """
    oracle = HankelOracle(model)
    source, form = oracle.model, oracle._form
    found = oracle._examine(f)
    f, (down, up) = found.loadings.f, _shortest_coordinates(oracle)
    weights, known = _relevant_directions(found, down)
    n_relevant = known.shape[1]
    short = LinearForm(form.start @ down, up @ form.operators @ down, up @ form.mass, None)
    converted = None
    if n_relevant:
        check = _AccuracyCheck.of(oracle)
        projection = Projection(f, found.span.columns, weights)
        supplied = _state_from_f(projection, found, check, down @ known)
        converted = next(
            (
                ConvertedModel(source, down @ basis, inverse @ up, _first_directions(projection, d))
                for d in _decreasing_sizes(n_relevant)
                for basis, inverse in _candidate_bases(short, known[:, :d], check.sequences)
                if check.passes(down @ basis, inverse @ up, supplied[:, :d])
            ),
            None,
        )
    converted = converted or ConvertedModel(source, down, up)
    _warn_of_little_use(f, converted.n_relevant_, known, short.mass)
    return oracle._given_actions(converted)


class _AccuracyCheck(NamedTuple):
    """Long sequences that the model can produce, and its state at each position."""

    oracle: HankelOracle
    sequences: Sequences
    states: Floats

    @classmethod
    def of(cls, oracle: HankelOracle) -> "_AccuracyCheck":
        form = oracle._form
        per_step = len(form.start) * (len(form.start) + len(form.operators))
        n = int(np.clip(_CHECK_OPERATIONS / (per_step * CHECKED_LENGTH), 2, _MOST_SEQUENCES))
        walks = random_walks(form, n, CHECKED_LENGTH, np.random.default_rng(2))
        sequences = Sequences(*flatten(walks), oracle.model.alphabet_)
        return cls(oracle, sequences, oracle.model._states(sequences))

    def passes(self, down: Floats, up: Floats, supplied: Floats) -> bool:
        """Say whether the unsmoothed filter, with ``supplied`` from f at each position, matches the model."""
        form, source, d = self.oracle._form, self.oracle.model, supplied.shape[1]
        start, operators, readout = change_coordinates(form, down, up, len(up) - d)
        projection = Projection(Constant(), np.arange(d), np.eye(d)) if d else None
        bare = PredictiveStateModel(
            source.alphabet_, source.terminates_, start, operators, readout, projection=projection
        )
        states = bare._run(self.sequences, "states", csr_array(supplied)).states
        truth, step = event_readout(form).T, 1 + 2**20 // len(readout)
        return all(
            np.abs(states[row : row + step] @ readout.T - self.states[row : row + step] @ truth).max()
            <= ALLOWED_ERROR
            for row in range(0, len(states), step)
        )


def _shortest_coordinates(oracle: HankelOracle) -> tuple[Floats, Floats]:
    """Return the maps ``down`` (k, rank) to the shortest state that predicts accurately, and ``up`` back.

    Ranks are tried from the numerical rank upwards. The last resort is the model's own size, k.
    """
    spectrum, size = oracle._spectrum, len(oracle._form.start)
    ranks = sorted({spectrum.rank(tol) for tol in (oracle.tol, 1e-10, 1e-12, 1e-14)} - {size})
    if ranks:
        check = _AccuracyCheck.of(oracle)
        for down, up in map(spectrum.coordinates, ranks):
            if check.passes(down, up, check.states[:, :0]):
                return down, up
    return spectrum.coordinates(size)


def _relevant_directions(found: Examination, down: Floats) -> tuple[Floats, Floats]:
    """Return weights (m, d) and orthonormal columns (rank, d) with ``f @ weights = state @ columns``.

    The directions that magnify the rounding error of f least come first.
    """
    known = np.linalg.lstsq(found.states @ down, found.values @ found.weights, rcond=1e-15)[0]
    known, sizes, right = np.linalg.svd(known, full_matrices=False)
    weights = found.weights @ right.T / sizes
    order = np.linalg.svd(weights * found.span.scales[:, None], full_matrices=False)[2][::-1].T
    return weights @ order, known @ order


def _state_from_f(projection: Projection, found: Examination, check: _AccuracyCheck, known: Floats) -> Floats:
    """Return what f gives the state at each position of the check, with shape (n_positions, d)."""
    if projection.f._is_bounded():
        return projection.values(check.sequences) @ projection.weights
    # A Python f could take hours on such long histories, so its errors are resampled from the probes.
    errors = found.values @ projection.weights - found.states @ known
    return (
        check.states @ known + errors[np.random.default_rng(3).integers(len(errors), size=len(check.states))]
    )


def _first_directions(projection: Projection, d: int) -> Projection:
    return Projection(projection.f, projection.columns, projection.weights[:, :d])


def _decreasing_sizes(d: int) -> Iterator[int]:
    while d:
        yield d
        d -= max(1, d // 4)


def _candidate_bases(
    form: LinearForm, known: Floats, sequences: Sequences
) -> Iterator[tuple[Floats, Floats]]:
    """Yield invertible matrices that end in the columns ``known``, with their inverses, best guess first.

    Reading f removes the rounding error along ``known``, and the other columns decide how that corrects
    the rest of the state. The best choice is a Kalman gain, which needs the errors' covariance. The first
    guess is isotropic, except that a state's total has no error. Each later one is measured by
    simulating the errors under the previous gain.
    """
    size, d = known.shape
    total = form.mass / np.linalg.norm(form.mass)
    even = np.eye(size) - np.outer(total, total)
    noise = np.random.default_rng(4).standard_normal((1009, size)) @ even
    covariance, errors = even, np.empty((len(sequences.codes), size))
    for _ in range(_GAIN_ROUNDS if d < size else 0):
        basis = _completed(known, (covariance + 1e-8 * np.eye(size)) @ known)
        if np.linalg.cond(basis) > 1e6:
            break
        inverse = np.asarray(np.linalg.inv(basis), np.float64)
        yield basis, inverse
        correction = basis[None, :, : size - d] @ inverse[: size - d]
        spread_errors(*writable(form), correction, sequences.codes, sequences.offsets, noise, errors)
        # Errors are weighted by their norm, and not its square, so that one burst cannot dominate.
        lengths = np.linalg.norm(errors, axis=1)
        if not np.isfinite(lengths).all() or not lengths.any():
            break
        covariance = errors.T @ (errors / (lengths[:, None] + 1e-300)) / lengths.sum() + 1e-4 * even
    basis = _completed(known, known)
    yield basis, basis.T


def _completed(known: Floats, avoided: Floats) -> Floats:
    """Put before ``known`` an orthonormal basis of what is orthogonal to ``avoided``."""
    return np.hstack([np.linalg.qr(avoided, mode="complete")[0][:, known.shape[1] :], known])


def _warn_of_little_use(f: StateFunction, n_kept: int, known: Floats, mass: Floats) -> None:
    n_relevant = known.shape[1]
    constant = np.linalg.norm(mass - known @ (known.T @ mass)) <= 1e-6 * np.linalg.norm(mass)
    if n_relevant <= constant:
        warn(
            f"No more than a constant in {f!r} is exactly relevant to this model, so the result is in effect "
            "a plain PSR. f may still help in learning: see ",
            Advice("HankelOracle(model).relevance(f).explained.", "explained, in inspect --f."),
        )
    elif n_kept < n_relevant:
        warn(
            f"Rounding errors grow over long sequences when all {n_relevant} relevant directions of f are "
            f"used, so n_relevant_ was lowered to {n_kept}. The result is still exact."
        )
