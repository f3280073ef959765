"""In place of ``hmmlearn.hmm``: its five classes, with our starts and kernels. Other names are its own."""

import warnings
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, ClassVar

import numpy as np
from hmmlearn import hmm
from hmmlearn.base import BaseHMM
from hmmlearn.stats import log_multivariate_normal_density

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.drop_in.fitting import COVARIANCE_PRIORS, DropIn, Stats, updated
from psrf_hmm.drop_in.shared import Rows
from psrf_hmm.errors import InputError, UnknownSymbolError
from psrf_hmm.kernels.hmm.updates import fit_gaussians
from psrf_hmm.learning.baum_welch import BaumWelch
from psrf_hmm.models.emissions import Channel, Multinomial, Poisson, normals
from psrf_hmm.models.emissions.gaussian_mixture import mixed_logs, shared_out
from psrf_hmm.trellis.inference import Expectations, expectations, without_floor
from psrf_hmm.trellis.tables import Table, Trellis

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]
__getattr__ = partial(getattr, hmm)

Densities = Callable[[Floats], Floats]

_CHAIN = {"s": "startprob_", "t": "transmat_"}
_MATRICES = "full", "tied"
_TINY, _NO_FLOOR = np.finfo(np.float64).tiny, np.empty(0)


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
    _default_priors: ClassVar = {"emissionprob_prior": 1}
    emissionprob_: Floats

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Indices, Indices]:
        if rows.dtype.kind not in "iu":
            raise InputError(f"Symbols should be integers, and X has dtype {rows.dtype}. Use X.astype(int).")
        if rows.item(rows.argmin()) < 0:
            raise InputError(f"Symbols should be nonnegative, and X holds {rows.min()}. Number them from 0.")
        if self.n_features is not None and rows.item(rows.argmax()) >= self.n_features:
            raise UnknownSymbolError(
                f"Largest symbol is {rows.max()} but the model only emits symbols up to "
                f"{self.n_features - 1}. Fit with a larger n_features."
            )
        if rows.shape[1] > 1:
            if len(offsets) <= len(rows):
                raise InputError(
                    f"X has shape {rows.shape}, and its rows would be joined into one sequence. If each row "
                    f"is a sequence, give X.reshape(-1, 1) and lengths=[{rows.shape[1]}] * {len(rows)}. If "
                    "the columns are channels, fit a VectorBaumWelch."
                )
            warnings.warn("Inputs of shape other than (n_samples, 1) are deprecated.", DeprecationWarning, 3)
            offsets = offsets * rows.shape[1]
        return rows.astype(np.int64, copy=False).reshape(-1, 1), offsets

    def _encode(self, X: Indices) -> tuple[Codes, float]:
        return X.ravel().astype(np.int32), 0.0

    def _emissions(self) -> Table:
        return Table(np.asarray(self.emissionprob_, np.float64).T)

    def _search(self, X: Indices, lengths: Indices, **options: Any) -> list[Floats]:
        found = BaumWelch(self.n_components, alphabet=range(self.n_features), **options).fit(X, lengths)
        return [found.start, found.transitions, found.emissions]

    def _expect(self, trellis: Trellis, X: Codes) -> Expectations:
        return expectations(trellis)

    def _named(self, moments: Floats) -> Stats:
        return {"obs": without_floor(moments).T}

    def _update_emissions(self, moments: Floats) -> bool:
        if "e" in self.params:
            self.emissionprob_ = updated(moments.T, self.emissionprob_prior)
        return True


class GaussianHMM(DropIn, hmm.GaussianHMM):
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

    _attributes: ClassVar = {**_CHAIN, "m": "means_", "c": "_covars_"}
    _channel = "gaussian", "means", "covariances"
    _default_priors: ClassVar = {"means_weight": 0, "covars_prior": 0.01, "covars_weight": 1}
    _floor = 1e-3
    means_: Floats
    _covars_: Floats

    def _emissions(self) -> Densities:
        return _gaussians(self.means_, self._covars_, self.covariance_type in _MATRICES)

    def _moments(self, X: Floats, posteriors: Floats) -> Floats:
        return _moments(X, posteriors, self.covariance_type in _MATRICES)

    def _named(self, moments: Floats) -> Stats:
        n, sums, squares = _by_order(moments, self.covariance_type in _MATRICES)
        return {"post": n, "obs": sums, "obs**2" if squares.ndim == 2 else "obs*obs.T": squares}

    def _update_emissions(self, moments: Floats) -> bool:
        prior, form = self.covars_prior, self.covariance_type
        is_usual = {type(prior), type(self.covars_weight), type(self.means_weight)} <= {int, float}
        if not (is_usual and {*"mc"} <= {*self.params}) or self.means_weight or form == "tied":
            return False
        d, (g, m) = self.n_features, (1, self.n_features) if form == "full" else (self.n_features, 1)
        counts = normals.in_rows(moments) if form == "full" else moments.reshape(len(moments), -1)
        table, imagined = np.empty(counts.shape), _prior_row(max(self.covars_weight - m, 0), prior, g, m)
        if not fit_gaussians(counts, imagined, _NO_FLOOR, np.empty((1, d, m + 1)), table):
            return False
        self.means_, covariances = table[:, g : g + d].copy(), table[:, g + d :].copy()
        if form == "spherical":
            covariances[:] = covariances.mean(axis=1, keepdims=True)
        self._covars_ = covariances.reshape(-1, d, d) if form == "full" else covariances
        return True

    def _fit_from_search(self, X: Rows, offsets: Indices, changed: set[str]) -> None:
        if self.covariance_type == "spherical":  # hmmlearn's updates give it this shape.
            self._covars_ = np.outer(self._covars_, np.ones(self.n_features))
        # With no prior to hide its rounding errors, the M-step needs the data centred.
        centre = np.median(X[:: len(X) // 1000 + 1], axis=0).astype(np.float64)
        prior = self.covars_prior if changed & COVARIANCE_PRIORS else 0.0
        self.means_ -= centre
        try:
            with self._temporarily(covars_prior=prior, means_prior=self.means_prior - centre):
                super()._fit_from_search(X - centre, offsets, changed)
        finally:
            self.means_ += centre


class GMMHMM(DropIn, hmm.GMMHMM):
    """``hmmlearn.hmm.GMMHMM``, with all of its arguments, attributes and methods.

    If no parameter is preset, ``fit`` starts from what the search of ``VectorBaumWelch`` finds. No component
    then collapses, and no parameter becomes NaN.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(np.repeat([1, 11, 1, 11], 200) + rng.choice([0, 20], 800))[:, None]
    >>> model = GMMHMM(2, n_mix=2, random_state=0).fit(X)
    >>> sorted(np.sort(model.means_[..., 0]).round().tolist())
    [[1.0, 21.0], [11.0, 31.0]]
    """

    _attributes: ClassVar = {**_CHAIN, "w": "weights_", "m": "means_", "c": "covars_"}
    _channel = "gaussian_mixture", "weights", "component_means", "compact"
    _default_priors: ClassVar = {"weights_prior": 1, "means_weight": 0}
    _floor = 0.1  # A component can shrink onto a few rows far more easily than a state can.

    def _initialise(self, X: Rows, lengths: Indices) -> None:
        is_preset = all(at not in self.init_params and hasattr(self, self._attributes[at]) for at in "wmc")
        if not is_preset or "_init" in self._overridden():
            self._init(X, lengths)
        else:  # That would run k-means, and discard the result.
            BaseHMM._init(self, X)

    def _components(self) -> Densities:
        """Return what gives the log-densities of all the components, state by state."""
        is_tied, means = self.covariance_type == "tied", self.means_.reshape(-1, self.n_features)
        each = self.covars_.repeat(self.n_mix, axis=0) if is_tied else np.concatenate(self.covars_)
        return _gaussians(means, each, self.covariance_type in _MATRICES)

    def _emissions(self) -> Densities:
        weights, components = np.asarray(self.weights_, np.float64), self._components()
        return lambda X: mixed_logs(weights, components(X))

    def _moments(self, X: Floats, posteriors: Floats) -> Floats:
        """As in hmmlearn, they are taken about each component's present mean."""
        shares = shared_out(np.asarray(self.weights_, np.float64), self._components()(X), posteriors)
        pairs = zip(self.means_.reshape(len(shares), -1), shares[..., None], strict=True)
        are_matrices = self.covariance_type in _MATRICES
        return np.array([_moments(X - mean, own, are_matrices)[0] for mean, own in pairs])

    def _named(self, moments: Floats) -> Stats:
        parts = _by_order(moments, self.covariance_type in _MATRICES)
        n, sums, squares = (part.reshape(-1, self.n_mix, *part.shape[1:]) for part in parts)
        sums = sums + n[..., None] * self.means_ + self.means_weight[..., None] * self.means_prior
        squares = squares.sum(axis={"tied": 1, "spherical": 2}.get(self.covariance_type, ()))
        return {"post_sum": n.sum(axis=1), "post_mix_sum": n, "m_n": sums, "c_n": squares}

    def _changed_priors(self) -> set[str]:
        usual = hmm.GMMHMM(n_mix=self.n_mix, covariance_type=self.covariance_type)
        usual.n_features = self.n_features
        usual._init_covar_priors()
        changed = {name for name in COVARIANCE_PRIORS if np.any(getattr(self, name) != getattr(usual, name))}
        return changed | super()._changed_priors()

    def _fit_from_search(self, X: Rows, offsets: Indices, changed: set[str]) -> None:
        # The default prior is flat, but for spherical covariances, where it can make a variance negative.
        is_replaced = self.covariance_type == "spherical" and not changed & COVARIANCE_PRIORS
        with self._temporarily(covars_prior=-1 - self.n_features / 2 if is_replaced else self.covars_prior):
            super()._fit_from_search(X, offsets, changed)


class _OfCounts(DropIn):
    """A model of rows of counts, whose last parameter is the table of a kind of channel."""

    _blank: ClassVar[Channel]

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Rows, Indices]:
        if rows.item(rows.argmin()) < 0 or (rows.dtype.kind == "f" and (rows != np.floor(rows)).any()):
            raise InputError(
                f"X holds {rows[(rows < 0) | (rows != np.floor(rows))][0]:g}, which is no count. Give whole "
                "numbers of at least 0, or fit a GaussianHMM."
            )
        return rows, offsets

    def _encode(self, X: Rows) -> tuple[Floats, float]:
        counts, _ = super()._encode(X)
        return counts, float(np.add.reduce(self._blank.log_base(counts)))

    def _emissions(self) -> Densities:
        *_, name = self._attributes.values()
        return partial(self._blank.log_densities, np.asarray(getattr(self, name), np.float64))


class PoissonHMM(_OfCounts, hmm.PoissonHMM):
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
    _channel, _blank = ("poisson", "rates"), Poisson(None, [[1]])
    _default_priors: ClassVar = {"lambdas_prior": 0, "lambdas_weight": 0}


class MultinomialHMM(_OfCounts, hmm.MultinomialHMM):
    """``hmmlearn.hmm.MultinomialHMM``, with all of its arguments, attributes and methods.

    If no parameter is preset, ``fit`` starts from what the search of ``VectorBaumWelch`` finds.

    Examples
    --------
    >>> X = np.random.default_rng(0).multinomial(20, np.repeat([[0.1, 0.9], [0.6, 0.4]], 100, axis=0))
    >>> np.sort(MultinomialHMM(2, random_state=0).fit(X).emissionprob_[:, 0]).round(1)
    array([0.1, 0.6])
    """

    _attributes: ClassVar = {**_CHAIN, "e": "emissionprob_"}
    _channel, _blank = ("multinomial", "probabilities"), Multinomial(None, [[0.5, 0.5]], 1)

    def _check_all(self) -> None:
        super()._check_all()
        self._check_sum_1("emissionprob_")
        if self.n_features == 1:
            raise InputError(
                "X has one column, and a multinomial needs one for each outcome. Fit a CategoricalHMM."
            )


def _gaussians(means: Floats, covariances: Floats, are_matrices: bool) -> Densities:
    """Return what gives the log-densities of Gaussians, whose covariances have any of hmmlearn's shapes."""
    means, (k, d) = np.asarray(means, np.float64), means.shape
    groups = np.empty((k, d, d if are_matrices else 1))
    groups[:] = covariances if are_matrices else np.maximum(covariances.reshape(k, -1, 1), _TINY)
    factors, is_definite = normals.factored(groups)
    if is_definite or not are_matrices:
        return partial(normals.factored_densities, means, factors)
    # hmmlearn has its own way to mend a singular covariance.
    return lambda X: log_multivariate_normal_density(X, means, groups, "full").T.copy()


@lru_cache(maxsize=8)
def _prior_row(weight: float, scatter: float, g: int, m: int) -> Floats:
    """Return a prior as ``fit_gaussians`` takes it."""
    return np.repeat([[weight, 0.0, scatter]], [g, g * m, g * m * m], axis=1)


def _moments(X: Floats, posteriors: Floats, are_matrices: bool) -> Floats:
    if not are_matrices:
        return normals.column_moments(X, posteriors)
    unused: Any = np.empty((posteriors.shape[1], X.shape[1]))  # No value is missing.
    return normals.joint_moments(X, posteriors, unused, unused)


def _by_order(moments: Floats, are_matrices: bool) -> tuple[Floats, Floats, Floats]:
    """Return the weights, the sums and the sums of squares or products."""
    if are_matrices:
        return moments[:, 0, 0], moments[:, 0, 1:], moments[:, 1:, 1:]
    return moments[:, 0, 0], moments[:, 1], moments[:, 2]
