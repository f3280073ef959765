"""hmmlearn's ``fit``, with our starts and E-step. The updates and the monitor's history are hmmlearn's."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice, pairwise
from math import isfinite
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_random_state

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.drop_in.shared import BESIDE_KERNELS, BESIDE_SEARCH, Rows, Scorer, read_stacked, total
from psrf_hmm.errors import InputError
from psrf_hmm.kernels.hmm.updates import normalise_counts
from psrf_hmm.learning.vector_baum_welch import VectorBaumWelch
from psrf_hmm.models.emissions import normals
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.inference import Expectations, without_floor
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Trellis

# Sufficient statistics, by hmmlearn's names.
Stats = dict[str, Any]

COVARIANCE_PRIORS = {"covars_prior", "covars_weight"}
_MOST_SETTLING_UPDATES, _SETTLED_ROWS = 100, 200_000
_NO_DATA = "The data say nothing about some state: fit fewer states, or give priors."


class DropIn(Scorer):
    """What the five classes share. The defaults suit rows of numbers whose sums are sufficient."""

    # The kind of channel that our search fits, and its attributes that stand for ours.
    _channel: ClassVar[tuple[str, ...]]
    _default_priors: ClassVar[dict[str, Any]] = {}
    _floor = 0.0  # The share of its variance at our start that a Gaussian keeps in every direction.

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        if not (overridden := self._overridden()) <= BESIDE_KERNELS:
            return super().fit(X, lengths)
        rows, offsets = self._read(*read_stacked(X, lengths))
        is_searched = overridden <= BESIDE_SEARCH and self._start_from_search(rows, offsets)
        with self._temporarily(init_params="", random_state=None) if is_searched else nullcontext():
            self._initialise(rows, offsets[1:] - offsets[:-1])
        self._check_all()
        if is_searched:
            self._fit_from_search(rows, offsets, self._changed_priors())
        else:
            self._monitor(self._updates(rows, offsets))
        return self

    def _initialise(self, X: Rows, lengths: Indices) -> None:
        self._init(X, lengths)

    def _monitor(self, updates: Iterator[float]) -> None:
        self.monitor_._reset()
        for _, log_prob in zip(range(self.n_iter), updates, strict=False):
            self.monitor_.report(log_prob)
            if self.monitor_.converged:
                break
        if not self.transmat_.any(axis=1).all():
            logging.getLogger("hmmlearn.base").warning("A state was never left, so transmat_ has a row of 0.")

    def _updates(self, X: Rows, offsets: Indices, is_mended: bool = False) -> Iterator[float]:
        """Make one update after another, and yield the log-likelihood from before each."""
        # With weights, only a lone sequence shares its layout, so no other fit sees the trees that it keeps.
        (values, log_base), layout = self._encode(X), Layout.of(offsets, np.ones(len(offsets) - 1))
        is_plain = self._overridden().isdisjoint({"_do_mstep", "_compute_lower_bound"})
        while True:
            trellis = self._tables().trellis(layout, values)
            found = self._expect(trellis, values)
            if not isfinite(found.log_likelihood):
                self._check_numbers(_NO_DATA)
                total(inference.log_probs(trellis))
            log_prob = self._compute_lower_bound(found.log_likelihood + log_base)
            if is_plain and self._update_emissions(found.emissions):
                self._update_chain(found)
            else:
                self._do_mstep(self._statistics(found) | {"nobs": layout.n_sequences})
                if not is_mended:
                    self._check_numbers(_NO_DATA)
            yield log_prob

    def _expect(self, trellis: Trellis, X: Rows) -> Expectations:
        return inference.expectations(trellis, emitted=lambda steps, own: self._moments(X[steps], own))

    def _moments(self, X: Floats, posteriors: Floats) -> Floats:
        return normals.column_moments(X, posteriors)

    def _statistics(self, found: Expectations) -> Stats:
        chain = {"start": without_floor(found.start), "trans": without_floor(found.transitions[0])}
        return self._initialize_sufficient_statistics() | chain | self._named(found.emissions)

    def _named(self, moments: Floats) -> Stats:
        return {"post": moments[:, 0, 0], "obs": moments[:, 1]}

    def _update_emissions(self, moments: Floats) -> bool:
        """Do their part of ``_do_mstep`` in less time or, if this is no usual case, return False."""
        return False

    def _update_chain(self, found: Expectations) -> None:
        if "s" in self.params:
            self.startprob_ = updated(found.start[None], self.startprob_prior, self.startprob_[None])[0]
        if "t" in self.params:
            self.transmat_ = updated(found.transitions[0], self.transmat_prior, self.transmat_)

    def _start_from_search(self, X: Rows, offsets: Indices) -> bool:
        """Set the parameters to what our search finds, if it can apply. It needs them all to be free."""
        for letter, name in self._attributes.items():
            if letter not in self.params or (letter not in self.init_params and hasattr(self, name)):
                return False
        self._check_and_set_n_features(X)
        if len(X) < self.n_components:
            return False
        # A prior would merge the spare states, which no update can part again. Only variances need one.
        prior = "auto" if self._floor else 1
        try:
            seed = int(check_random_state(self.random_state).randint(2**31 - 1))
            start = self._search(X, np.diff(offsets), max_iter=1, prior=prior, random_state=seed)
        except InputError:  # hmmlearn either fits what our learner refuses, or refuses it in its own terms.
            return False
        for (letter, name), values in zip(self._attributes.items(), start, strict=True):
            self._needs_init(letter, name.lstrip("_"))  # It logs that an attribute is overwritten.
            setattr(self, name, values.copy())  # Ours are read-only.
        return True

    def _search(self, X: Rows, lengths: Indices, **options: Any) -> list[Floats]:
        """Return the parameters that our search finds, in the order of ``_attributes``."""
        kind, *fields = self._channel
        options |= {name: getattr(self, name) for name in ("covariance_type", "n_mix") if hasattr(self, name)}
        found = VectorBaumWelch(self.n_components, kind, **options).fit(X, lengths).model_
        return [found.start, found.transitions, *(getattr(found.channels[0], name) for name in fields)]

    @np.errstate(all="ignore")
    def _fit_from_search(self, X: Rows, offsets: Indices, changed: set[str]) -> None:
        """Update our start, under priors of which the user has ``changed`` some."""
        has_floor = self._floor and not changed & COVARIANCE_PRIORS
        floor = self._floor * getattr(self, self._attributes["c"]) if has_floor else None
        updates = self._mended(self._updates(X, offsets, is_mended=True), floor)
        # Our start has its own priors. As it moves to the user's, the likelihood may fall and stop the
        # monitor. With the default ones it only climbs, and large data has left it little to gain.
        most = _MOST_SETTLING_UPDATES if changed else min(_MOST_SETTLING_UPDATES, _SETTLED_ROWS // len(X))
        for before, after in islice(pairwise(updates), most):
            if abs(after - before) < self.monitor_.tol:
                break
        self._monitor(updates)

    def _mended(self, updates: Iterator[float], floor: Floats | None) -> Iterator[float]:
        """Keep each parameter of which the data says nothing. hmmlearn leaves NaN, or a row of zeros."""
        while True:
            before = {letter: getattr(self, name) for letter, name in self._attributes.items()}
            log_prob = next(updates)
            for letter, name in self._attributes.items():
                new = getattr(self, name)
                is_known = np.isfinite(new) & (letter not in "te" or new.any(axis=1, keepdims=True))
                new = np.where(is_known, new, before[letter])
                if letter == "c" and floor is not None:
                    are_matrices = self.covariance_type in ("full", "tied")
                    new = _at_least(new, floor) if are_matrices else new.clip(floor)
                setattr(self, name, new)
            yield log_prob

    def _changed_priors(self) -> set[str]:
        defaults = {"startprob_prior": 1, "transmat_prior": 1, **self._default_priors}
        return {name for name, usual in defaults.items() if np.any(getattr(self, name) != usual)}

    @contextmanager
    def _temporarily(self, **attributes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        self.__dict__.update(attributes)
        try:
            yield
        finally:
            self.__dict__.update(before)


def updated(counts: Floats, prior: Any, before: Floats | None = None) -> Floats:
    """Return the likeliest rows of probabilities under a Dirichlet prior. Zeros in ``before`` stay."""
    rows = np.add(counts, np.subtract(prior, 1) if hasattr(prior, "__len__") else prior - 1, order="C")
    normalise_counts(rows, rows if before is None else np.ascontiguousarray(before, np.float64))
    return rows


def _at_least(covariances: Floats, floor: Floats) -> Floats:
    """Raise the variance in each direction in which it is below that of ``floor``."""
    lower = np.linalg.cholesky(floor)
    whitening = np.linalg.inv(lower)
    white = normals.at_least(whitening @ covariances @ whitening.mT, np.ones((floor.shape[-1], 1)))
    raised = lower @ white @ lower.mT
    return (raised + raised.mT) / 2
