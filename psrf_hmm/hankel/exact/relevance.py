"""How much of a model's state a function f holds: exactly, and on average."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csr_array, diags_array, hstack, vstack

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import warn
from psrf_hmm.hankel.exact.core import Spectrum, String, find_probes, flatten, random_walks, states_after
from psrf_hmm.limits import check_memory
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import LinearForm
from psrf_hmm.models.predictive.projection import keep_columns
from psrf_hmm.models.stepping import last_positions
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.base import OfHistory, StateFunction, as_state_function, evaluate
from psrf_hmm.state.rows import refuse_inputs
from psrf_hmm.state.stock.one_hot import Partition

_MOST_ENTRIES, _LEAST_OF_LARGEST = 3, 0.3  # of the loadings that are named
_LONG_HISTORIES = (500, 2_000, 10_000)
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
    histories, complete_to : Sequences, int
        The histories on which f was examined, and the length up to which they include every possible one.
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


def bound_to(f: Any, alphabet: Alphabet) -> StateFunction:
    """Return any f as a state function for this alphabet, with the settings that it takes without data."""
    f = as_state_function(f)
    refuse_inputs(f._input_names(), "An exact calculation")
    return f.bind(Sequences(*flatten([]), alphabet))


def _values_after(f: StateFunction, histories: list[String], alphabet: Alphabet) -> csr_array:
    """Return a bound f after each history, with shape (n, m)."""

    def of(term: StateFunction, chunk: Sequences) -> csr_array:
        if isinstance(term, OfHistory):  # These can skip the shorter prefixes.
            return csr_array(np.array([term.value(tuple(labels)) for labels in chunk]))
        return evaluate(term, chunk)[last_positions(chunk)]

    firsts = range(0, len(histories), _HISTORIES_AT_ONCE)
    chunks = [Sequences(*flatten(histories[at : at + _HISTORIES_AT_ONCE]), alphabet) for at in firsts]
    return hstack([vstack([of(term, chunk) for chunk in chunks]) for term in f._terms()], format="csr")


def _span(values: csr_array) -> tuple[Any, Indices, Floats, Any]:
    """Return the orthonormal ``values[:, columns] / scales @ mixing``, maybe sparse, and those three."""
    columns = np.unique(values.indices[values.data != 0]).astype(np.int64)
    kept = keep_columns(values, columns)
    peaks = abs(kept).max(axis=0).toarray().ravel() if len(columns) else np.zeros(0)
    scales = peaks * np.sqrt((kept @ diags_array(1 / peaks)).power(2).sum(axis=0))
    scaled = kept @ diags_array(1 / scales)
    if np.diff(kept.indptr).max() <= 1 or not len(columns):  # One-hot columns are orthogonal already.
        return scaled, columns, scales, diags_array(np.ones(len(columns)))
    check_memory(48.0 * kept.shape[0] * kept.shape[1], "Examining this f", "Examine its terms one at a time.")
    left, singular, right = np.linalg.svd(scaled.toarray(), full_matrices=False)
    rank = int((singular > 1e-10 * singular[0]).sum())
    return left[:, :rank], columns, scales, right[:rank].T / singular[:rank]


class Examination:
    """The principal angles between f and the state, on probe histories. It warns if they are in ``doubt``.

    After those histories come the ``states`` (n, k), and the ``values`` of those ``columns`` of f that are
    used, with their ``scales`` and an orthonormal ``basis``. ``values @ weights`` is f's relevant part.
    """

    def __init__(self, form: LinearForm, alphabet: Alphabet, spectrum: Spectrum, tol: float, f: Any) -> None:
        self.f = f = bound_to(f, alphabet)
        histories, self.complete_to, met_every_cell = find_probes(form, f, alphabet)
        walks = random_walks(form, 2, _LONG_HISTORIES[-1], np.random.default_rng(1))
        long = {tuple(codes[:length].tolist()) for codes in walks for length in _LONG_HISTORIES}
        self.histories = histories = histories + sorted(long - set(histories))
        self.states, values = states_after(form, histories), _values_after(f, histories, alphabet)
        self.basis, self.columns, self.scales, mixing = _span(values)
        self.values = keep_columns(values, self.columns)
        basis, triangle = np.linalg.qr(self.states @ spectrum.directions[:, : spectrum.rank(tol)])
        nearest, cosines, _ = np.linalg.svd(self.basis.T @ basis, full_matrices=False)
        # A cosine cannot tell an angle of 1e-8 from 0, so relevance is judged by sines.
        inside = basis.T @ (candidates := self.basis @ nearest)
        _, sines, turn = np.linalg.svd(candidates - basis @ inside, full_matrices=False)
        weights, of_state = mixing @ (nearest @ turn.T), np.linalg.solve(triangle, inside @ turn.T)
        rounding = 1e-14 * (np.linalg.norm(weights, axis=0) + np.linalg.norm(of_state, axis=0))
        self.weights = weights[:, sines <= 10 * tol + rounding] / self.scales[:, None]
        self.cosines, directions, d = np.minimum(cosines, 1.0), mixing @ nearest, self.weights.shape[1]
        if d > 1:  # Any basis of the relevant directions serves, so give each of them an entry to itself.
            own = np.sort(qr(directions[:, :d].T, mode="r", pivoting=True)[1][:d])
            directions[:, :d] = directions[:, :d] @ np.linalg.pinv(directions[own, :d])
        self.loadings = Loadings.largest(f, self.columns, directions)
        self.doubt = (
            self._doubt(values.shape[1]) if met_every_cell else "f has too many cells to visit them all"
        )
        if self.doubt:
            warn(
                f"The {len(histories):,} histories on which f was examined may not settle its relevance: "
                f"{self.doubt}. rank(f) may be higher, and fewer directions may be relevant. Try a simpler f."
            )

    def _doubt(self, n_entries: int) -> str | None:
        if self.f._is_bounded():
            return None
        sampled = np.array([len(history) > self.complete_to for history in self.histories])
        if alone := int((sampled & ((self.basis * self.basis).sum(axis=1) > 1 - 1e-9)).sum()):
            return f"on {alone} of the sampled ones f did something that it did on no other"
        unseen = n_entries - len(self.columns) - sum(isinstance(term, Partition) for term in self.f._terms())
        is_open = unseen > 0 and not any(term._is_bounded() for term in self.f._terms())
        return f"{unseen} of the entries of f were 0 on all of them" if is_open else None


def explained_share(model: ExactModel, spectrum: Spectrum, f: StateFunction) -> float:
    """Return the adjusted R² of the tests' predictions on a constant and a bound f, over samples."""
    sample = model.sample(400, length=40, random_state=0)
    predictions = model._states(sample) @ np.transpose(np.linalg.qr(spectrum.tests, mode="r"))
    centred = predictions - predictions.mean(axis=0)
    total, n, basis = (centred**2).sum(), len(centred), _span(evaluate(f, sample))[0]
    residuals, n_fitted = centred - basis @ (basis.T @ centred), basis.shape[1]
    constant = 1 - basis @ (basis.T @ np.ones(n))
    if constant @ constant > 1e-16 * n:
        residuals -= np.outer(constant, constant @ residuals / (constant @ constant))
        n_fitted += 1
    if n_fitted >= n or total <= 1e-24 * (predictions**2).sum():
        return 0.0
    return max(float(1 - (residuals**2).sum() / total * (n - 1) / (n - n_fitted)), 0.0)
