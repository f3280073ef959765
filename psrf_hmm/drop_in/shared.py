"""hmmlearn's base class, with our starts, E-step, scoring and decoding in place of its own.

hmmlearn keeps the loop of ``fit``, the monitor, the M-step and its priors, so the updates are its own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from hmmlearn import hmm
from hmmlearn.base import BaseHMM
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, check_random_state

from psrf_hmm.arrays import Codes, Floats, Indices
from psrf_hmm.errors import InputError, NotWholeError
from psrf_hmm.models.emissions import Channel
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.inference import without_floor
from psrf_hmm.trellis.layout import Layout, Steps
from psrf_hmm.trellis.tables import Matrices, Table, Trellis

Rows = NDArray[Any]

# The private methods of hmmlearn's classes, which subclasses override.
_HOOKS = {
    name
    for kind in (*hmm.CategoricalHMM.__mro__, *hmm.GaussianHMM.__mro__, *hmm.PoissonHMM.__mro__)
    for name, value in vars(kind).items()
    if kind.__module__.startswith("hmmlearn.") and callable(value) and name[0] == "_" != name[1]
}
# Our search knows nothing of what a subclass does in any hook but these.
_BESIDE_SEARCH = {"_generate_sample_from_state", "_get_n_fit_scalars_per_param"}
# Our kernels do the work of every hook but these.
_BESIDE_KERNELS = _BESIDE_SEARCH | {"_init", "_check", "_do_mstep", "_compute_lower_bound"}
_DEFAULT_PRIORS = {
    "startprob_prior": 1,
    "transmat_prior": 1,
    "emissionprob_prior": 1,
    "means_weight": 0,
    "covars_prior": 0.01,
    "covars_weight": 1,
    "lambdas_prior": 0,
    "lambdas_weight": 0,
}
_MOST_SETTLING_UPDATES = 100


class DropIn(BaseHMM):
    """What the three classes share. The methods without a docstring have hmmlearn's."""

    # The attribute that each letter of ``params`` stands for.
    _attributes: ClassVar[dict[str, str]]
    _data: tuple[Layout, Rows] | None = None  # Set only during ``fit``, so that no pickle holds the data.
    _is_searched = False  # Likewise. It says that the fit began from our start.
    transmat_: Floats

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Rows, Indices]:
        """Return the data as the kernels take it, or refuse what this kind of model cannot emit."""
        raise NotImplementedError

    def _search(self, X: Rows, lengths: Indices, seed: int) -> dict[str, Floats]:
        """Return the parameters that our search finds, by the names of their attributes."""
        raise NotImplementedError

    def _laid_out(self, X: Rows, offsets: Indices) -> tuple[Layout, Rows]:
        """Return the layout, and the data as the next two methods take it."""
        return Layout.of(offsets), X

    def _likelihoods(self, X: Rows) -> tuple[Table | Callable[[Steps], Floats], Codes | None]:
        """Return the ``likelihoods`` and ``codes`` of a trellis."""
        raise NotImplementedError

    def _expect(self, trellis: Trellis, X: Rows) -> tuple[inference.Expectations, dict[str, Floats]]:
        """Return what the E-step finds, and the emissions' sufficient statistics by hmmlearn's names."""
        raise NotImplementedError

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        if self._is_customised():
            return super().fit(X, lengths)
        rows, offsets = self._read(*_read_stacked(X, lengths))
        start = self._start(rows, np.diff(offsets))
        if start is None:
            with self._temporarily(_data=self._laid_out(rows, offsets)):
                return super().fit(rows, np.diff(offsets))
        for letter, name in self._attributes.items():
            self._needs_init(letter, name)  # It logs that an attribute is overwritten.
            setattr(self, name, start[name].copy())  # Ours are read-only.
        return self._fit_from_search(rows, offsets)

    def _fit_from_search(self, X: Rows, offsets: Indices) -> Self:
        """Run hmmlearn's loop from the parameters that our search has set."""
        lengths = np.diff(offsets)
        with self._temporarily(init_params="", _data=self._laid_out(X, offsets), _is_searched=True):
            if self._changed_priors():
                self._settle(X, lengths)
            return super().fit(X, lengths)

    def _settle(self, X: Rows, lengths: Indices) -> None:
        """Let the priors move our start. The likelihood falls meanwhile, which would stop the monitor."""
        self._check()
        before = np.inf
        for _ in range(_MOST_SETTLING_UPDATES):
            stats, log_prob = self._do_estep(X, lengths)
            if abs(log_prob - before) < self.monitor_.tol:
                return
            self._do_mstep(stats)
            before = log_prob

    def _changed_priors(self) -> set[str]:
        return {
            name for name, usual in _DEFAULT_PRIORS.items() if np.any(getattr(self, name, usual) != usual)
        }

    @contextmanager
    def _temporarily(self, **attributes: Any) -> Iterator[None]:
        own = self.__dict__
        before = {name: own[name] for name in attributes.keys() & own.keys()}
        own.update(attributes)
        try:
            yield
        finally:
            for name in attributes.keys() - before.keys():
                del own[name]
            own.update(before)

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Indices]:
        algorithm = algorithm or self.algorithm
        if self._is_customised() or algorithm not in ("viterbi", "map"):
            return super().decode(X, lengths, algorithm)
        if algorithm == "map":
            posteriors = self.score_samples(X, lengths)[1]
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        log_probs, states = inference.best_paths(self._problem(X, lengths))
        _refuse_impossible(log_probs)
        return float(log_probs.sum()), states

    def _score(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        if self._is_customised():
            return super()._score(X, lengths, compute_posteriors=compute_posteriors)
        trellis = self._problem(X, lengths)
        if compute_posteriors:
            log_probs, posteriors = inference.smoothed(trellis)
        else:
            log_probs, posteriors = inference.log_probs(trellis), np.empty((0, self.n_components))
        if compute_posteriors or self.implementation == "scaling":
            _refuse_impossible(log_probs)
        return float(log_probs.sum()), posteriors

    def _problem(self, X: ArrayLike, lengths: ArrayLike | None) -> Trellis:
        """Check the model and the data, and return their trellis."""
        check_is_fitted(self, "startprob_")
        self._check()
        rows, offsets = self._read(*_read_stacked(X, lengths))
        return self._trellis(*self._laid_out(rows, offsets))

    def _trellis(self, layout: Layout, X: Rows) -> Trellis:
        matrices = Matrices(np.asarray(self.transmat_, np.float64)[None])
        return Trellis(layout, np.asarray(self.startprob_, np.float64), matrices, *self._likelihoods(X))

    def _overridden(self) -> set[str]:
        """Return the hooks that a subclass, a mixin or an assignment has replaced."""
        return {
            name
            for members in map(vars, (self, *type(self).__mro__))
            for name in _HOOKS.intersection(members)
            # A wrapper copies ``__module__`` from what it wraps, but keeps its own globals.
            if not getattr(members[name], "__globals__", {})
            .get("__name__", "")
            .startswith(("hmmlearn.", "psrf_hmm."))
        }

    def _is_customised(self) -> bool:
        return not self._overridden() <= _BESIDE_KERNELS

    def _start(self, X: Rows, lengths: Indices) -> dict[str, Floats] | None:
        """Return our start, or None where it cannot apply. It needs every parameter to be free."""
        is_free = all(
            letter in self.params and (letter in self.init_params or not hasattr(self, name))
            for letter, name in self._attributes.items()
        )
        if not is_free or self._overridden() - _BESIDE_SEARCH:
            return None
        self._check_and_set_n_features(X)
        if len(X) < self.n_components or (X[0] == X).all():
            return None
        try:
            return self._search(X, lengths, int(check_random_state(self.random_state).randint(2**31 - 1)))
        except InputError:  # hmmlearn either fits what our learner refuses, or refuses it in its own terms.
            return None

    def _do_estep(self, X: Rows, lengths: Indices) -> tuple[dict[str, Any], float]:
        if self._data is None:
            return super()._do_estep(X, lengths)
        trellis = self._trellis(*self._data)
        found, emissions = self._expect(trellis, self._data[1])
        if found.log_likelihood == -np.inf:
            _refuse_impossible(inference.log_probs(trellis))
        chain: dict[str, Any] = {"nobs": len(lengths), "start": without_floor(found.start)}
        chain["trans"] = without_floor(found.transitions[0])
        return self._initialize_sufficient_statistics() | chain | emissions, found.log_likelihood

    def _do_mstep(self, stats: dict[str, Any]) -> None:
        before = self.transmat_
        super()._do_mstep(stats)
        if self._is_searched:  # A state that is never left would get a row of zeros, which ``score`` refuses.
            self.transmat_ = np.where(self.transmat_.any(axis=1, keepdims=True), self.transmat_, before)
        self._check_numbers("The data say nothing about some state: fit fewer states, or give priors.")

    def _check(self) -> None:
        super()._check()
        if self.implementation not in ("log", "scaling"):
            raise InputError(f"implementation is {self.implementation!r}. Give 'log' or 'scaling'.")
        self._check_numbers("Set it again.")

    def _check_numbers(self, remedy: str) -> None:
        if self._is_customised():  # It may have other parameters, or give these another meaning.
            return
        for name in self._attributes.values():
            values = np.asarray(getattr(self, "_covars_" if name == "covars_" else name))
            wrong = ~np.isfinite(values) | ((values < 0) & (name not in ("means_", "covars_")))
            if wrong.any():
                raise InputError(f"{name} holds {values[wrong][0]}. {remedy}")


class VectorDropIn(DropIn):
    """A model whose rows are numbers, and whose statistics are sums of them weighted by the posteriors."""

    def _channel(self) -> Channel:
        """Return the current emissions."""
        raise NotImplementedError

    def _sums(self, X: Floats, posteriors: Floats) -> dict[str, Floats]:
        """Return the emissions' sufficient statistics, by hmmlearn's names."""
        return {"post": np.ones(len(X)) @ posteriors, "obs": posteriors.T @ X}

    def _likelihoods(self, X: Floats) -> tuple[Callable[[Steps], Floats], None]:
        if X.shape[1] != self.n_features:
            raise InputError(
                f"Unexpected number of dimensions, got {X.shape[1]} but expected {self.n_features}. Give X "
                "a column for each of the model's features."
            )
        try:
            channel = self._channel()
        except InputError:  # hmmlearn has its own way to mend a singular covariance.
            return lambda steps: self._compute_log_likelihood(X[steps]).T, None
        return lambda steps: channel.log_likelihoods(X[steps]), None

    def _expect(self, trellis: Trellis, X: Floats) -> tuple[inference.Expectations, dict[str, Floats]]:
        def emitted(steps: Steps, posteriors: Floats) -> NDArray[np.object_]:
            sums = self._sums(X[steps], without_floor(posteriors))
            return np.fromiter(sums.values(), object)  # Such arrays add up.

        found = inference.expectations(trellis, emitted=emitted)
        names = self._sums(X[:0], np.empty((0, self.n_components)))
        return found, dict(zip(names, found.emissions, strict=True))


def _refuse_impossible(log_probs: Floats) -> None:
    if np.isneginf(log_probs).any():
        raise InputError(
            f"Sequence {log_probs.argmin()} has probability 0 under this model. Leave it out, or replace the "
            "model's zeros by small numbers, as a prior above 1 does in fitting."
        )


def _read_stacked(X: ArrayLike, lengths: ArrayLike | None) -> tuple[NDArray[Any], Indices]:
    """Return the rows and the offsets, by hmmlearn's rules. Refuse what hmmlearn would misread in silence."""
    if np.ma.is_masked(X):
        raise InputError(
            "X has masked values, and hmmlearn's classes ignore a mask. Fit a BaumWelch or a "
            "VectorBaumWelch, which sum missing values out."
        )
    rows = check_array(X)
    sizes = np.ravel(len(rows) if lengths is None else lengths)
    if sizes.sum() != len(rows):
        raise InputError(f"lengths doesn't sum to {len(rows)} samples, the rows of X, but to {sizes.sum()}.")
    if sizes.dtype.kind not in "iu":
        raise NotWholeError(f"lengths has dtype {sizes.dtype}. Give integers.")
    if sizes.min() < 1:
        raise InputError(f"lengths holds {sizes.min()}. Give lengths of at least 1: drop empty sequences.")
    return rows, np.append(0, np.cumsum(sizes, dtype=np.int64))
