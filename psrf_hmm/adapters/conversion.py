"""Exact conversion of a linear model to a PSR or a PSR-f, checked against its source."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from psrf_hmm.adapters.oracle import HankelOracle, of_symbols
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Advice, warn
from psrf_hmm.hankel.exact.core import event_readout, flatten, random_walks
from psrf_hmm.hankel.exact.relevance import Examination
from psrf_hmm.models.predictive.converted import ConvertedModel, change_coordinates
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel
from psrf_hmm.sequences.bins import Bins
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state import Constant

_CHECKED_LENGTH = 10_000
_ALLOWED_ERROR = 1e-10  # Errors come in rare bursts, so this is a hundredth of the promised 1e-8.


def to_psr(model: Any, *, bins: Bins | None = None) -> Any:
    """Return the same distribution as a PSR, with the shortest state that predicts as the model does.

    Parameters
    ----------
    model, bins
        As for ``HankelOracle``. With ``bins``, the result's ``source.discretize`` bins raw data.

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
    converter = _Converter(of_symbols(model, bins, "to_psr(model"))
    return converter._given_actions(ConvertedModel(converter.model, *converter.shortest))


def to_psrf(model: Any, f: Any, *, bins: Bins | None = None) -> Any:
    """Return the same distribution as a PSR-f, which reads the exactly relevant part of its state from f.

    The result is checked against the model on long sequences. Where rounding errors grow, fewer directions
    of f are used, with a warning. It also warns if no more than a constant is relevant.

    Parameters
    ----------
    model, bins
        As for ``HankelOracle``. With ``bins``, the result's ``source.discretize`` bins raw data.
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
    converter = _Converter(of_symbols(model, bins, "to_psrf(model, f"))
    found, (down, up) = converter._examine(f), converter.shortest
    # known is orthonormal, and f @ weights = state @ known. What magnifies f's rounding least comes first.
    known = np.linalg.lstsq(found.states @ down, found.values @ found.weights, rcond=1e-15)[0]
    known, sizes, right = np.linalg.svd(known, full_matrices=False)
    weights = found.weights @ right.T / sizes
    order = np.linalg.svd(weights * found.scales[:, None], full_matrices=False)[2][::-1].T
    converted = converter.with_f(found, weights @ order, known @ order) if len(order) else None
    converted, mass = converted or ConvertedModel(converter.model, down, up), up @ converter._form.mass
    if len(order) <= (np.linalg.norm(mass - known @ (known.T @ mass)) <= 1e-6 * np.linalg.norm(mass)):
        warn(
            f"No more than a constant in {found.f!r} is exactly relevant to this model, so the result is in "
            "effect a plain PSR. f may still help in learning: see ",
            Advice("HankelOracle(model).relevance(f).explained.", "explained, in inspect --f."),
        )
    elif converted.n_relevant_ < len(order):
        warn(
            f"Rounding errors grow over long sequences when all {len(order)} relevant directions of f are "
            f"used, so n_relevant_ was lowered to {converted.n_relevant_}. The result is still exact."
        )
    return converter._given_actions(converted)


class _Converter(HankelOracle):
    """An oracle that tries other coordinates. A state is ``x @ down`` in them, and ``up`` leads back."""

    @cached_property
    def walks(self) -> tuple[Sequences, Floats]:
        """Long sequences that the model can produce, fewer if it is large, and its state at each position."""
        n_symbols, k, _ = self._form.operators.shape
        n = int(np.clip(4e8 / (k * (k + n_symbols) * _CHECKED_LENGTH), 2, 16))
        walks = random_walks(self._form, n, _CHECKED_LENGTH, np.random.default_rng(2))
        return (sequences := Sequences(*flatten(walks), self.model.alphabet_)), self.model._states(sequences)

    def passes(self, down: Floats, up: Floats, supplied: Floats) -> bool:
        """Say whether the unsmoothed filter, with ``supplied`` from f at each position, matches the model."""
        (sequences, states), d = self.walks, supplied.shape[1]
        source, parts = self.model, change_coordinates(self._form, down, up, len(up) - d)
        projection = Projection(Constant(), np.arange(d), np.eye(d)) if d else None
        bare = PredictiveStateModel(source.alphabet_, source.terminates_, *parts, projection=projection)
        both = np.hstack([bare._run(sequences, "states", csr_array(supplied)).states, -states])
        readouts = np.hstack([bare.readout, event_readout(self._form)]).T
        blocks = np.array_split(both, 1 + len(both) * len(bare.readout) // 2**20)
        return all(np.abs(block @ readouts).max(initial=0) <= _ALLOWED_ERROR for block in blocks)

    @cached_property
    def shortest(self) -> tuple[Floats, Floats]:
        """``down`` (k, rank) and ``up`` for the least rank, from the numerical one up, that is accurate."""
        spectrum, k = self._spectrum, len(self._form.start)
        for rank in sorted({spectrum.rank(tol) for tol in (self.tol, 1e-10, 1e-12, 1e-14)} - {k}):
            down = np.linalg.qr(spectrum.directions[:, :rank])[0]
            up = np.linalg.lstsq(spectrum.states @ down, spectrum.states, rcond=1e-15)[0]
            if self.passes(down, up, self.walks[1][:, :0]):
                return down, up
        return np.eye(k), np.eye(k)  # The model's own coordinates keep its zeros, and lose least to rounding.

    def with_f(self, found: Examination, weights: Floats, known: Floats) -> ConvertedModel | None:
        """Return the accurate model that reads the most of the first directions ``known`` from f."""
        (down, up), (sequences, states), d = self.shortest, self.walks, known.shape[1]
        if found.f._is_bounded():
            supplied = Projection(found.f, found.columns, weights).values(sequences) @ weights
        else:  # A Python f could take hours on such long histories, so its errors are drawn from the probes.
            errors = found.values @ weights - found.states @ (down @ known)
            supplied = states @ (down @ known) + np.random.default_rng(3).choice(errors, len(states))
        while d:
            for basis, inverse in self.bases(known[:, :d]):
                if self.passes(down @ basis, inverse @ up, supplied[:, :d]):
                    projection = Projection(found.f, found.columns, weights[:, :d])
                    return ConvertedModel(self.model, down @ basis, inverse @ up, projection)
            d -= max(1, d // 4)
        return None

    def bases(self, known: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Yield invertible matrices that end in the columns ``known``, with their inverses, best guess first.

        Reading f removes the rounding error along ``known``, and the other columns decide how that corrects
        the rest. The first guess is the Kalman gain for even errors, except that a state's total has none.
        """

        def completed(avoided: Floats) -> Floats:
            return np.hstack([np.linalg.qr(avoided, mode="complete")[0][:, d:], known])

        (size, d), mass = known.shape, self.shortest[1] @ self._form.mass
        basis = completed((1 + 1e-8) * known - np.outer(mass, mass @ known) / (mass @ mass))
        if d < size and np.linalg.cond(basis) <= 1e6:
            yield basis, np.asarray(np.linalg.inv(basis), np.float64)
        yield completed(known), completed(known).T
