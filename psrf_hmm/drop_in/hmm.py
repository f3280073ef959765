"""In place of ``hmmlearn.hmm``: three classes with our starts and kernels. Every other name is hmmlearn's."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from hmmlearn import hmm
from hmmlearn.hmm import GMMHMM, MultinomialHMM
from scipy.linalg import eigh

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.drop_in.shared import DropIn, Rows, VectorDropIn
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.learning.baum_welch import BaumWelch
from psrf_hmm.learning.vector_baum_welch import VectorBaumWelch
from psrf_hmm.models.emissions import Gaussian, Poisson
from psrf_hmm.trellis.inference import Expectations, expectations, without_floor
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Table, Trellis

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]
__getattr__ = partial(getattr, hmm)

_CHAIN = {"s": "startprob_", "t": "transmat_"}
_LEAST_SHARE = 1e-3  # of its variance at our start, which a state keeps in every direction


class CategoricalHMM(DropIn, hmm.CategoricalHMM):
    """``hmmlearn.hmm.CategoricalHMM``, with all of its arguments, attributes and methods.

    If no parameter is preset, ``fit`` starts from what the search of ``BaumWelch`` finds.

    Examples
    --------
    >>> X, lengths = np.tile([0, 1, 2], 20)[:, None], [12] * 5
    >>> model = CategoricalHMM(3, random_state=0).fit(X, lengths)
    >>> model.emissionprob_[model.predict([[0], [1], [2]])].round(2)
    array([[1., 0., 0.],
           [0., 1., 0.],
           [0., 0., 1.]])
    """

    _attributes: ClassVar = {**_CHAIN, "e": "emissionprob_"}

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Indices, Indices]:
        return _as_symbols(rows, offsets, self.n_features)

    def _search(self, X: Indices, lengths: Indices, seed: int) -> dict[str, Floats]:
        learner = BaumWelch(self.n_components, max_iter=1, alphabet=range(self.n_features), random_state=seed)
        found = learner.fit(X, lengths)
        return {"startprob_": found.start, "transmat_": found.transitions, "emissionprob_": found.emissions}

    def _laid_out(self, X: Indices, offsets: Indices) -> tuple[Layout, Codes]:
        return Layout.of(offsets), X[:, 0].astype(np.int32)

    def _likelihoods(self, X: Codes) -> tuple[Table, Codes]:
        return Table(np.asarray(self.emissionprob_, np.float64).T), X

    def _expect(self, trellis: Trellis, X: Codes) -> tuple[Expectations, dict[str, Floats]]:
        found = expectations(trellis)
        return found, {"obs": without_floor(found.emissions).T}


class GaussianHMM(VectorDropIn, hmm.GaussianHMM):
    """``hmmlearn.hmm.GaussianHMM``, with all of its arguments, attributes and methods.

    If no parameter is preset, ``fit`` starts from what the search of ``VectorBaumWelch`` finds. The default
    ``covars_prior`` then gives way to a floor that follows the data, so the fit is the same in any units.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 100))[:, None]
    >>> model = GaussianHMM(2, random_state=0).fit(X)
    >>> np.sort(model.means_[:, 0]).round().astype(int)
    array([0, 5])
    """

    _attributes: ClassVar = {**_CHAIN, "m": "means_", "c": "covars_"}
    _floor: Floats | None = None  # Set only during ``fit``, where it replaces the default prior.
    means_: Floats
    _covars_: Floats

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Floats, Indices]:
        return np.ascontiguousarray(rows, np.float64), offsets

    def _search(self, X: Floats, lengths: Indices, seed: int) -> dict[str, Floats]:
        learner = VectorBaumWelch(
            self.n_components, covariance_type=self.covariance_type, max_iter=1, random_state=seed
        )
        found = learner.fit(X, lengths).model_
        channel = cast(Gaussian, found.channels[0])
        return {
            "startprob_": found.start,
            "transmat_": found.transitions,
            "means_": channel.means,
            "covars_": channel.covariances,
        }

    def _fit_from_search(self, X: Floats, offsets: Indices) -> Self:
        if self._changed_priors() & {"covars_prior", "covars_weight"}:
            return super()._fit_from_search(X, offsets)
        # With no prior to hide its rounding errors, hmmlearn's M-step needs the data centred.
        centre, floor = self.means_.mean(axis=0), _LEAST_SHARE * self._covars_
        means_prior = self.means_prior - centre if np.any(self.means_weight) else self.means_prior
        self.means_ -= centre
        try:
            with self._temporarily(covars_prior=0.0, means_prior=means_prior, _floor=floor):
                return super()._fit_from_search(X - centre, offsets)
        finally:
            self.means_ += centre

    def _do_mstep(self, stats: dict[str, Any]) -> None:
        super()._do_mstep(stats)
        if self._floor is None:
            return
        if self.covariance_type == "full":
            self._covars_ = np.array(list(map(_at_least, self._covars_, self._floor)))
        elif self.covariance_type == "tied":
            self._covars_ = _at_least(self._covars_, self._floor)
        else:
            self._covars_ = np.maximum(self._covars_, self._floor.reshape(self.n_components, -1))

    def _channel(self) -> Gaussian:
        if self.covariance_type in ("full", "tied"):
            return Gaussian(None, self.means_, self._covars_, self.covariance_type)
        # hmmlearn stores spherical variances in several shapes.
        variances = np.broadcast_to(self._covars_.reshape(self.n_components, -1), self.means_.shape)
        return Gaussian(None, self.means_, variances, "diag")

    def _sums(self, X: Floats, posteriors: Floats) -> dict[str, Floats]:
        if self.covariance_type in ("full", "tied"):
            squares = {"obs*obs.T": np.array([X.T * weights @ X for weights in posteriors.T])}
        else:
            squares = {"obs**2": posteriors.T @ X**2}
        return super()._sums(X, posteriors) | squares


class PoissonHMM(VectorDropIn, hmm.PoissonHMM):
    """``hmmlearn.hmm.PoissonHMM``, with all of its arguments, attributes and methods.

    If no parameter is preset, ``fit`` starts from what the search of ``VectorBaumWelch`` finds.

    Examples
    --------
    >>> X = np.random.default_rng(0).poisson(np.repeat([1, 9, 1, 9], 200))[:, None]
    >>> model = PoissonHMM(2, random_state=0).fit(X)
    >>> np.sort(model.lambdas_[:, 0]).round()
    array([1., 9.])
    """

    _attributes: ClassVar = {**_CHAIN, "l": "lambdas_"}

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Floats, Indices]:
        return _as_counts(rows), offsets

    def _search(self, X: Floats, lengths: Indices, seed: int) -> dict[str, Floats]:
        learner = VectorBaumWelch(self.n_components, emissions="poisson", max_iter=1, random_state=seed)
        found = learner.fit(X, lengths).model_
        return {"startprob_": found.start, "transmat_": found.transitions, "lambdas_": found.means}

    def _channel(self) -> Poisson:
        return Poisson(None, self.lambdas_)


def _at_least(covariance: Floats, floor: Floats) -> Floats:
    """Raise the variance in each direction in which it is below that of ``floor``."""
    ratios, directions = eigh(covariance, floor)
    axes = floor @ directions
    raised = covariance + axes * np.maximum(1 - ratios, 0) @ axes.T
    return (raised + raised.T) / 2


def _as_symbols(rows: Rows, offsets: Indices, n_symbols: int | None) -> tuple[Indices, Indices]:
    """Return one column of symbols, and its offsets."""
    if rows.dtype.kind not in "iu":
        raise InputError(f"Symbols should be integers, and X has dtype {rows.dtype}. Use X.astype(int).")
    if rows.min() < 0:
        raise InputError(f"Symbols should be nonnegative, and X holds {rows.min()}. Number them from 0.")
    if n_symbols is not None and rows.max() >= n_symbols:
        raise UnknownSymbolError(
            f"Largest symbol is {rows.max()} but the model only emits symbols up to {n_symbols - 1}. "
            "Fit with a larger n_features."
        )
    if rows.shape[1] > 1:
        if len(offsets) <= len(rows):
            raise InputError(
                f"X has shape {rows.shape}, and its rows would be joined into one sequence. If each row is "
                f"a sequence, give X.reshape(-1, 1) and lengths=[{rows.shape[1]}] * {len(rows)}. If the "
                "columns are channels, fit a VectorBaumWelch."
            )
        warnings.warn("Inputs of shape other than (n_samples, 1) are deprecated.", DeprecationWarning, 4)
    return rows.astype(np.int64, copy=False).reshape(-1, 1), offsets * rows.shape[1]


def _as_counts(rows: Rows) -> Floats:
    """Return the rows as floats, if they are all counts."""
    counts = np.ascontiguousarray(rows, np.float64)
    wrong = (counts < 0) | (counts != np.floor(counts))
    if wrong.any():
        raise InputError(
            f"X holds {counts[wrong][0]:g}, which is no count. Give whole numbers of at least 0, or fit a "
            "GaussianHMM."
        )
    return counts
