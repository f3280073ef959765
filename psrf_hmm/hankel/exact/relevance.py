"""How much of a model's state a function f holds: exactly, and on average."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array, diags_array, hstack, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import warn
from psrf_hmm.hankel.exact.core import (
    Probes,
    Spectrum,
    String,
    find_probes,
    flatten,
    random_walks,
    states_after,
)
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import FromCallable, StateFunction, as_state_function, evaluate
from psrf_hmm.state.rows import refuse_inputs
from psrf_hmm.state.stock.one_hot import Partition

_MOST_ENTRIES = 3
_LEAST_OF_LARGEST = 0.3
LONG_HISTORIES = (500, 2_000, 10_000)
TYPICAL_SEQUENCES, TYPICAL_LENGTH = 400, 40
_F_INDEPENDENCE = 1e-10
_ROUNDING = 1e-14
_HISTORIES_AT_ONCE = 1_000


class Loadings(NamedTuple):
    """The ``columns`` of a bound f that weigh most in each of d directions, and their ``weights``: (d, 3)."""

    f: StateFunction
    columns: Indices
    weights: Floats

    @classmethod
    def largest(cls, f: StateFunction, columns: Indices, weights: Floats) -> "Loadings":
        """Keep the largest of ``weights`` (len(columns), d), which are for entries scaled to one size."""
        best = np.argsort(-abs(weights.T), axis=1, kind="stable")[:, :_MOST_ENTRIES]
        return cls(f, columns[best], np.take_along_axis(weights.T, best, axis=1))

    def named(self) -> tuple[tuple[tuple[str, float], ...], ...]:
        """Return each direction's weightiest entries by name, with weights relative to the first one's."""
        directions = []
        for columns, weights in zip(self.columns, self.weights, strict=True):
            pairs = zip(self.f._names(columns), (weights / (weights[0] or 1.0)).tolist(), strict=True)
            directions.append(tuple(pair for pair in pairs if abs(pair[1]) >= _LEAST_OF_LARGEST))
        return tuple(directions)


@dataclass(frozen=True, eq=False)
class Relevance:
    """What ``HankelOracle.relevance`` found. Printing it gives a summary in words.

    Attributes
    ----------
    rank_model, rank_f, rank_relevant : int
        rank(M), rank(f), and rank(f; M): how many directions of f are linear in the predictive state.
    cosines : ndarray of shape (min(rank_model, rank_f),)
        Of the principal angles between f and the state, falling. Each examined history counts once.
    explained : float
        The share of the predictive state's variance that f explains beyond a constant, on samples.
    histories : Sequences
        The histories on which f was examined.
    complete_to : int
        Every possible history up to this length is among them.
    doubt : str or None
        Why those histories may not settle the ranks.
    loadings : tuple
        For each cosine, up to three pairs ``(name, weight)``: the entries of f that weigh most in that
        direction, once all are scaled to one size. The first has weight 1.
    """

    rank_model: int
    rank_f: int
    rank_relevant: int
    cosines: Floats
    explained: float
    histories: Sequences
    complete_to: int
    doubt: str | None
    loadings: tuple[tuple[tuple[str, float], ...], ...] = ()

    @property
    def min_tests(self) -> int:
        """The fewest tests that are core with respect to f (Theorem 2)."""
        return self.rank_model - self.rank_relevant

    @property
    def min_histories(self) -> int:
        """The fewest histories that are core with respect to f (Theorem 2)."""
        return self.rank_model + self.rank_f - self.rank_relevant

    def __str__(self) -> str:
        return (
            f"f explains {self.explained:.1%} of the variance of the predictive state.\n"
            f"The model has rank {self.rank_model}, f has rank {self.rank_f}, "
            f"and its exactly relevant part has rank {self.rank_relevant}.\n"
            f"Sizes of core sets: {self.min_tests} for tests, {self.min_histories} for histories.\n"
            f"Examined on {len(self.histories):,} histories: all up to length {self.complete_to}, "
            f"and others up to length {self.histories.lengths.max():,}."
            + (f"\nThese may not settle the ranks: {self.doubt}." if self.doubt else "")
        )


class Span(NamedTuple):
    """An orthonormal ``basis`` equal to ``values[:, columns] / scales @ mixing``. Both may be sparse."""

    basis: Any
    columns: Indices
    scales: Floats
    mixing: Any


class Examination(NamedTuple):
    """The values of f and the states after the probe histories. ``values @ weights`` is f's relevant part."""

    probes: Probes
    states: Floats  # (n, k)
    values: csr_array  # (n, len(span.columns))
    span: Span
    cosines: Floats
    weights: Floats  # (len(span.columns), rank_relevant)
    doubt: str | None
    loadings: Loadings  # Of the directions of ``cosines``.


def bound_to(f: Any, alphabet: Alphabet) -> StateFunction:
    """Return any f as a state function for this alphabet, with the settings that it takes without data."""
    f = as_state_function(f)
    refuse_inputs(f._input_names(), "An exact calculation")
    return f.bind(Sequences(*flatten([]), alphabet))


def values_after(f: StateFunction, histories: list[String], alphabet: Alphabet) -> csr_array:
    """Return a bound f after each history, with shape (n, m)."""
    blocks = []
    for term in f._terms():
        parts = []
        for first in range(0, len(histories), _HISTORIES_AT_ONCE):
            chunk = Sequences(*flatten(histories[first : first + _HISTORIES_AT_ONCE]), alphabet)
            if isinstance(term, FromCallable | Partition):  # These can skip the shorter prefixes.
                parts.append(csr_array(np.array([term.value(tuple(labels)) for labels in chunk])))
            else:
                parts.append(evaluate(term, chunk)[last_positions(chunk)])
        blocks.append(vstack(parts, format="csr"))
    return hstack(blocks, format="csr")


def _span(values: csr_array) -> Span:
    columns = np.unique(values.indices[values.data != 0]).astype(np.int64)
    kept = keep_columns(values, columns)
    peaks = abs(kept).max(axis=0).toarray().ravel() if len(columns) else np.zeros(0)
    scales = peaks * np.sqrt((kept @ diags_array(1 / peaks)).power(2).sum(axis=0))
    scaled = kept @ diags_array(1 / scales)
    if np.diff(kept.indptr).max() <= 1 or not len(columns):  # One-hot columns are orthogonal already.
        return Span(scaled, columns, scales, diags_array(np.ones(len(columns))))
    check_memory(
        48.0 * kept.shape[0] * kept.shape[1],
        f"Examining {kept.shape[1]:,} entries of f on {kept.shape[0]:,} histories",
        "Examine the terms of f one at a time.",
    )
    left, singular, right = np.linalg.svd(scaled.toarray(), full_matrices=False)
    rank = int((singular > _F_INDEPENDENCE * singular[0]).sum())
    return Span(left[:, :rank], columns, scales, right[:rank].T / singular[:rank])


def examine(
    form: LinearForm, alphabet: Alphabet, spectrum: Spectrum, tol: float, f: StateFunction
) -> Examination:
    """Find the principal angles between a bound f and the state, and warn if they are in doubt."""
    probes = find_probes(form, f, alphabet)
    walks = random_walks(form, 2, LONG_HISTORIES[-1], np.random.default_rng(1))
    long = {tuple(codes[:length].tolist()) for codes in walks for length in LONG_HISTORIES}
    probes = probes._replace(histories=probes.histories + sorted(long - set(probes.histories)))
    states, values = states_after(form, probes.histories), values_after(f, probes.histories, alphabet)
    span, rank = _span(values), spectrum.rank(tol)
    basis, triangle = np.linalg.qr(states @ spectrum.directions[:, :rank])
    nearest, cosines, _ = np.linalg.svd(span.basis.T @ basis, full_matrices=False)
    # A cosine cannot tell an angle of 1e-8 from 0, so relevance is judged by sines.
    candidates = span.basis @ nearest
    inside = basis.T @ candidates
    _, sines, turn = np.linalg.svd(candidates - basis @ inside, full_matrices=False)
    weights = span.mixing @ (nearest @ turn.T)
    gains = np.linalg.norm(weights, axis=0) + np.linalg.norm(
        np.linalg.solve(triangle, inside @ turn.T), axis=0
    )
    relevant = sines <= 10 * tol + _ROUNDING * gains
    doubt = _doubt(f, probes, values, span)
    if doubt:
        warn(
            f"The {len(states):,} histories on which f was examined may not settle its relevance: {doubt}. "
            "rank(f) may be higher, and fewer directions may be relevant. Try a simpler f."
        )
    weights = weights[:, relevant] / span.scales[:, None]
    kept = keep_columns(values, span.columns)
    loadings = Loadings.largest(f, span.columns, _unmixed(span.mixing @ nearest, int(relevant.sum())))
    return Examination(probes, states, kept, span, np.minimum(cosines, 1.0), weights, doubt, loadings)


def _unmixed(directions: Floats, n_tied: int) -> Floats:
    """Any basis of the first ``n_tied`` directions serves, so give each of them an entry to itself."""
    if n_tied < 2:
        return directions
    tied = directions[:, :n_tied]
    own = np.sort(qr(tied.T, mode="r", pivoting=True)[1][:n_tied])
    return np.hstack([tied @ np.linalg.pinv(tied[own]), directions[:, n_tied:]])


def _doubt(f: StateFunction, probes: Probes, values: csr_array, span: Span) -> str | None:
    if not probes.met_every_cell:
        return "f has too many cells to visit them all"
    if f._is_bounded():
        return None
    sampled = np.array([len(history) > probes.complete_to for history in probes.histories])
    alone = int((sampled & ((span.basis * span.basis).sum(axis=1) > 1 - 1e-9)).sum())
    if alone:
        return f"on {alone} of the sampled ones f did something that it did on no other"
    spare = sum(isinstance(term, Partition) for term in f._terms())
    unseen = values.shape[1] - len(span.columns) - spare
    if unseen > 0 and all(not term._is_bounded() for term in f._terms()):
        return f"{unseen} of the entries of f were 0 on all of them"
    return None


def explained_share(model: ExactModel, spectrum: Spectrum, f: StateFunction) -> float:
    """Return the adjusted R² of the tests' predictions on a constant and a bound f, over samples."""
    sample = model.sample(TYPICAL_SEQUENCES, length=TYPICAL_LENGTH, random_state=0)
    predictions = model._states(sample) @ np.transpose(np.linalg.qr(spectrum.tests, mode="r"))
    centred = predictions - predictions.mean(axis=0)
    total, n = float((centred**2).sum()), len(centred)
    if total <= 1e-24 * float((predictions**2).sum()):
        return 0.0
    basis = _span(evaluate(f, sample)).basis
    residuals, n_fitted = centred - basis @ (basis.T @ centred), basis.shape[1]
    constant = 1 - basis @ (basis.T @ np.ones(n))
    if constant @ constant > 1e-16 * n:
        residuals -= np.outer(constant, constant @ residuals / (constant @ constant))
        n_fitted += 1
    unexplained = float((residuals**2).sum()) / total * (n - 1) / max(n - n_fitted, 1)
    return max(1 - unexplained, 0.0) if n_fitted < n else 0.0
