"""hmmlearn's base class, with our scoring and decoding in place of its own."""

from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from operator import attrgetter, is_
from typing import Any, ClassVar, NamedTuple

import numpy as np
from hmmlearn import hmm
from hmmlearn.base import BaseHMM
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError, NotWholeError
from psrf_hmm.trellis import inference
from psrf_hmm.trellis.layout import Layout
from psrf_hmm.trellis.tables import Matrices, Table, Trellis

Rows = NDArray[Any]

# The private methods of hmmlearn's classes, which subclasses override.
_HOOKS = {
    name
    for public in hmm.__all__
    for kind in getattr(hmm, public).__mro__
    for name, value in vars(kind).items()
    if kind.__module__.startswith("hmmlearn.") and callable(value) and name[0] == "_" != name[1]
}
# Our search knows nothing of what a subclass does in any hook but these.
BESIDE_SEARCH = {"_generate_sample_from_state", "_get_n_fit_scalars_per_param"}
# Our kernels do the work of every hook but these.
BESIDE_KERNELS = BESIDE_SEARCH | {"_init", "_check", "_do_mstep", "_compute_lower_bound"}


class Tables(NamedTuple):
    """The parameters as the kernels take them. A function gives the log-densities (k, n) of n rows."""

    start: Floats
    transitions: Matrices
    emissions: Table | Callable[[Floats], Floats]

    def trellis(self, layout: Layout, X: Rows) -> Trellis:
        start, transitions, emissions = self
        if isinstance(emissions, Table):
            return Trellis(layout, start, transitions, emissions, X)
        return Trellis(layout, start, transitions, lambda steps: emissions(X[steps]))


class _Remembering:
    """A slot keeps the last call's tables out of ``vars``, and so out of pickles and copies."""

    __slots__ = ("_memo",)
    _memo: tuple[list[Any], list[Any], Tables]


class Scorer(_Remembering, BaseHMM):
    """Scoring and decoding for all five classes. The methods without a docstring have hmmlearn's."""

    __slots__ = ()  # scikit-learn looks for slots here, and refuses to pickle them.
    # The attribute that each letter of ``params`` stands for.
    _attributes: ClassVar[dict[str, str]]
    startprob_: Floats
    transmat_: Floats

    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def _read(self, rows: Rows, offsets: Indices) -> tuple[Rows, Indices]:
        """Return the data as hmmlearn's hooks take it, or refuse what this kind of model cannot emit."""
        return rows, offsets

    def _encode(self, X: Rows) -> tuple[Rows, float]:
        """Return the data as the kernels take it, and the term of its score that no parameter changes."""
        if X.shape[1] != self.n_features:
            raise InputError(
                f"Unexpected number of dimensions, got {X.shape[1]} but expected {self.n_features}. Give X "
                "a column for each of the model's features."
            )
        return np.ascontiguousarray(X, np.float64), 0.0

    def _emissions(self) -> Table | Callable[[Floats], Floats]:
        """Return the ``emissions`` of ``Tables``. They may share memory with the attributes."""
        raise NotImplementedError

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Indices]:
        algorithm = algorithm or self.algorithm
        if algorithm == "map" and self._overridden() <= BESIDE_KERNELS:
            posteriors = self.score_samples(X, lengths)[1]
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        if algorithm != "viterbi" or not (tables := self._checked_tables()):
            return super().decode(X, lengths, algorithm)
        trellis, log_base = self._problem(tables, X, lengths)
        log_probs, states = inference.best_paths(trellis)
        return total(log_probs) + log_base, states

    def _score(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, compute_posteriors: bool
    ) -> tuple[float, Floats]:
        if not (tables := self._checked_tables()):
            return super()._score(X, lengths, compute_posteriors=compute_posteriors)
        trellis, log_base = self._problem(tables, X, lengths)
        if compute_posteriors:
            log_probs, posteriors = inference.smoothed(trellis)
        else:
            log_probs, posteriors = inference.log_probs(trellis), np.empty((0, self.n_components))
        return total(log_probs, compute_posteriors or self.implementation == "scaling") + log_base, posteriors

    def _problem(self, tables: Tables, X: ArrayLike, lengths: ArrayLike | None) -> tuple[Trellis, float]:
        rows, offsets = self._read(*read_stacked(X, lengths))
        values, log_base = self._encode(rows)
        return tables.trellis(Layout.of(offsets), values), log_base

    def _tables(self) -> Tables:
        transitions = Matrices(np.asarray(self.transmat_, np.float64)[None])
        return Tables(np.asarray(self.startprob_, np.float64), transitions, self._emissions())

    def _checked_tables(self) -> Tables | None:
        """Check the model and return its tables, or None if a subclass has taken over from the kernels.

        That takes longer than scoring a short sequence, so it is not done again until something changes.
        """
        try:
            (objects, contents, tables), (new_objects, new_contents) = self._memo, self._snapshot()
            if contents == new_contents and all(map(is_, objects, new_objects)):
                return tables
        except AttributeError:  # This is the first call, or a parameter is missing or is no array.
            pass
        if not (overridden := self._overridden()) <= BESIDE_KERNELS:
            return None
        if not hasattr(self, "startprob_"):
            check_is_fitted(self, "startprob_")
        self._check_all()
        tables = self._tables()
        if "_check" not in overridden:
            self._memo = *self._snapshot(), tables
        return tables

    def _snapshot(self) -> tuple[list[Any], list[Any]]:
        """Return the attributes, which an assignment replaces, and what else can change."""
        kind: Any = type(self)
        hooks, parameters = _getters(kind)
        contents = [(array.shape, array.dtype, array.tobytes()) for array in parameters(self)]
        return [*vars(self).values()], [*contents, len(vars(self)), hooks(kind)]

    def _overridden(self) -> frozenset[str]:
        """Return the hooks that a subclass, a mixin or an assignment has replaced."""
        kind: Any = type(self)
        return _replaced_hooks(kind, _getters(kind)[0](kind)) | _HOOKS.intersection(vars(self))

    def _check_all(self) -> None:
        self._check()
        if self.implementation not in ("log", "scaling"):
            raise InputError(f"implementation is {self.implementation!r}. Give 'log' or 'scaling'.")
        self._check_numbers("Set it again.")

    def _check_numbers(self, remedy: str) -> None:
        for letter, name in self._attributes.items():
            values, least = np.ravel(getattr(self, name)), -np.inf if letter in "mc" else 0
            for value in values[values.argmin()], values[values.argmax()]:  # Either finds a NaN.
                if not (isfinite(value) and value >= least):
                    raise InputError(f"{name.lstrip('_')} holds {value}. {remedy}")

    def _check_sum_1(self, name: str) -> None:
        """hmmlearn's test is slow, so it gets only the rows that are in doubt."""
        if not all(abs(row - 1) < 1e-6 for row in getattr(self, name).sum(axis=-1, keepdims=True).flat):
            super()._check_sum_1(name)


@lru_cache
def _getters(kind: Any) -> tuple[Any, Any]:
    """Return functions that get the hooks of a class, and the parameters of a model."""
    return attrgetter(*_HOOKS.intersection(dir(kind))), attrgetter(*kind._attributes.values())


@lru_cache
def _replaced_hooks(kind: Any, hooks: tuple[Any, ...]) -> frozenset[str]:
    """The ``hooks`` are only part of the cache's key, since a class can be changed after it is made."""
    found = ((name, members[name]) for members in map(vars, kind.__mro__) for name in _HOOKS & members.keys())
    # A wrapper copies ``__module__`` from what it wraps, but keeps its own globals.
    homes = ((name, getattr(hook, "__globals__", {}).get("__name__", "")) for name, hook in found)
    return frozenset(name for name, home in homes if not home.startswith(("hmmlearn.", "psrf_hmm.")))


def total(log_probs: Floats, must_be_possible: bool = True) -> float:
    """Return the sum of the sequences' scores."""
    log_prob = float(log_probs[0] if len(log_probs) == 1 else log_probs.sum())
    if must_be_possible and log_prob == -np.inf:
        raise InputError(
            f"Sequence {log_probs.argmin()} has probability 0 under this model. Leave it out, or replace the "
            "model's zeros by small numbers, as a prior above 1 does in fitting."
        )
    return log_prob


def read_stacked(X: Any, lengths: ArrayLike | None) -> tuple[Rows, Indices]:
    """Return the rows and the offsets, by hmmlearn's rules. Refuse what hmmlearn would misread in silence."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise InputError(
            "X has masked values, and hmmlearn's classes ignore a mask. Fit a BaumWelch or a "
            "VectorBaumWelch, which sum missing values out."
        )
    rows = np.asarray(X)
    kind = rows.dtype.kind if rows.ndim == 2 and rows.size and not isinstance(X, np.matrix) else "?"
    flat = rows.ravel("K")  # A DataFrame's values lie column by column, and vdot would copy them twice.
    if not (kind in "iu" or (kind == "f" and isfinite(np.vdot(flat, flat)))):
        rows = check_array(X)  # It is slow, so it gets only the data that is in doubt.
    if lengths is None:
        return rows, np.array([0, len(rows)])
    sizes = np.ravel(lengths)
    if sizes.sum() != len(rows):
        raise InputError(f"lengths doesn't sum to {len(rows)} samples, the rows of X, but to {sizes.sum()}.")
    if sizes.dtype.kind not in "iu":
        raise NotWholeError(f"lengths has dtype {sizes.dtype}. Give integers.")
    if sizes[sizes.argmin()] < 1:
        raise InputError(f"lengths holds {sizes.min()}. Give lengths of at least 1: drop empty sequences.")
    return rows, np.concatenate([[0], sizes.cumsum(dtype=np.int64)])
