"""An HMM of measurements or counts that were put into bins."""

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError, Part, UnknownSymbolError, warn
from psrf_hmm.models.linear.hmm import HMM
from psrf_hmm.models.parameters import as_probabilities
from psrf_hmm.sequences.alphabet import GAP, Alphabet, is_gap
from psrf_hmm.sequences.convert import as_container, as_sequences, checked_lengths
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.storage.records import Fields, Record, Writer

_HINT = Argument(
    "discretize",
    text="This model reads bins: pass raw data through the binned model's discretize(X, lengths) first",
)


class _Bins(Alphabet):
    """The labels of bins. Any model that takes over this alphabet answers a raw number with the same hint."""

    def code(self, label: Any) -> int:
        try:
            return super().code(label)
        except UnknownSymbolError as error:
            raise _with_hint(error) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Bins, (tuple(self),)


class BinnedHMM(HMM):
    """An ``HMM`` whose symbols are bins of numbers. ``from_hmmlearn(model, bins=...)`` makes one.

    Parameters
    ----------
    start, transitions, emissions, ends, empty, states
        As in ``HMM``. ``emissions`` has a column for each combination of bins, the last feature's
        changing fastest.
    edges : sequence of n_features arrays
        Each feature's rising cut points. k of them make k + 1 bins, and a value on an edge goes to the
        upper bin. A feature with none is ignored.
    alphabet : sequence of labels, optional
        By default each bin's range as text, or a tuple of those if several features are cut.
    counts : bool, default False
        Whether the values are whole numbers from 0.

    Examples
    --------
    >>> hmm = BinnedHMM([1], [[1]], [[0.2, 0.5, 0.3]], edges=[[0, 1.5]])
    >>> list(hmm.discretize([-3.2, 0.4, np.nan, 1.5]))
    [['<0', '[0, 1.5)', None, '>=1.5']]
    """

    _record_kind = "binned_hmm"
    edges: tuple[Floats, ...]
    counts: bool

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        edges: Iterable[ArrayLike],
        alphabet: Iterable[Any] | None = None,
        ends: ArrayLike | None = None,
        empty: float = 0.0,
        counts: bool = False,
        states: Iterable[Any] | None = None,
    ) -> None:
        cuts = tuple(as_edges(feature, "edges", counts) for feature in edges)
        if not any(map(len, cuts)):
            raise InputError("No feature is cut into bins. Give at least one edge, or 2 bins.")
        n_bins = math.prod(len(feature) + 1 for feature in cuts)
        as_probabilities(emissions, "emissions", ("n_states", n_bins))
        labels = _Bins(tuple(_labels(cuts, counts) if alphabet is None else Alphabet(alphabet)))
        self._set(edges=cuts, counts=bool(counts))
        super().__init__(start, transitions, emissions, labels, ends, empty, states)

    def discretize(self, X: Any, lengths: ArrayLike | None = None) -> Sequences:
        """Put raw data into this model's bins, ready for any model, learner or ``compare``.

        Parameters
        ----------
        X : array-like
            One sequence of shape (length, n_features), as in hmmlearn; a list of those; or an array of
            shape (n_sequences, length, n_features), in which trailing NaN are padding. With one feature,
            the last axis may be left out. NaN, ``None`` and masked values are gaps.
        lengths : array-like of shape (n_sequences,), optional
            The lengths of the sequences, if ``X`` holds them one after another.

        Returns
        -------
        Sequences
            In this model's alphabet.
        """
        steps, sizes = _read_steps(X, lengths, len(self.edges))
        used = [feature for feature, cuts in enumerate(self.edges) if len(cuts)]
        missing = np.isnan(steps[:, used])
        self._check_values(steps[:, used][~missing])
        codes = np.zeros(len(steps), np.int64)
        for values, cuts in zip(steps.T, self.edges, strict=True):
            codes = codes * (len(cuts) + 1) + np.searchsorted(cuts, values, side="right")
        codes[missing.any(axis=1)] = GAP
        if n_partial := np.count_nonzero(missing.any(axis=1) & ~missing.all(axis=1)):
            message = f"Steps that lack only some of their features ({n_partial} in all) became whole gaps."
            warn(message)
        terminates = X.terminates if isinstance(X, Sequences) else None
        return Sequences(codes, offsets_of(sizes), self.alphabet_, terminates)

    def _check_values(self, values: Floats) -> None:
        if np.isinf(values).any():
            raise InputError(
                Argument("X"), " holds infinity, which the model cannot emit. Use NaN for a missing value."
            )
        if self.counts and (bad := (values < 0) | (values != np.rint(values))).any():
            raise InputError(
                Argument("X"),
                f" holds {values[bad][0]}, and this model emits counts. Give whole numbers from 0, and NaN "
                "for a missing value.",
            )

    def _read(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        with _pointing_to_discretize():
            return super()._read(X, lengths)

    def predict_next(
        self, history: Any = (), steps: int = 1, *, inputs: Any = None, attributes: Any = None
    ) -> Floats:
        """Return the distribution of a coming bin, after a history of bins such as ``discretize`` gives."""
        with _pointing_to_discretize():
            return super().predict_next(history, steps)

    def _to_record(self, writer: Writer) -> Fields:
        features = [{"edges": edges} for edges in self.edges]
        return {**super()._to_record(writer), "features": features, "counts": self.counts}

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        edges = [feature.array("edges", None) for feature in record.parts("features")]
        return super()._from_record(record, edges=edges, counts=record.value("counts", bool))


def with_bins_of(source: Any, hmm: HMM) -> HMM:
    """Return a copy of ``hmm`` with any bins that ``source``, a model of the same alphabet, has."""
    chain, rest = (hmm.start, hmm.transitions, hmm.emissions), (hmm.alphabet_, hmm.ends, hmm.empty)
    if isinstance(source, BinnedHMM):
        return BinnedHMM(*chain, source.edges, *rest, source.counts, hmm.states)
    return HMM(*chain, *rest, hmm.states)


@contextmanager
def _pointing_to_discretize() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if isinstance(error, UnknownSymbolError) or "shape" in str(error).split(". ")[0]:
            raise _with_hint(error) from None
        raise


def _with_hint(error: InputError) -> InputError:
    """Keep the error's first sentence, and replace its remedy, which is meant for data that are symbols."""
    problem: list[Part] = []
    for part in error.parts:
        if isinstance(part, str) and ". " in part:
            problem.append(part.split(". ")[0])
            break
        problem.append(part)
    return type(error)(*problem, ". ", _HINT, ".")


def as_edges(values: ArrayLike, name: str, counts: bool) -> Floats:
    """Return one feature's cut points, without infinite ones or, for counts, those at or below 0."""
    try:
        edges = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} holds {values!r}. Give a flat list of numbers as edges.") from None
    if edges.ndim != 1 or np.isnan(edges).any() or (edges[1:] <= edges[:-1]).any():
        raise InputError(f"{name} holds {values!r}. Give a feature's edges as a strictly rising list.")
    edges = edges[np.isfinite(edges)]
    if not counts:
        return edges
    edges = np.ceil(edges[edges > 0])
    if (same := edges[1:] == edges[:-1]).any():
        raise InputError(
            f"{name} has two edges just below {edges[1:][same][0]:.0f}, with no count between. Remove one."
        )
    return edges


def _labels(edges: tuple[Floats, ...], counts: bool) -> list[Any]:
    names = [_count_names(cuts) if counts else _interval_names(cuts) for cuts in edges if len(cuts)]
    return names[0] if len(names) == 1 else list(itertools.product(*names))


def _count_names(cuts: Floats) -> list[str]:
    bounds = [0, *map(int, cuts)]
    inner = [
        f"{low}" if high == low + 1 else f"{low}..{high - 1}" for low, high in itertools.pairwise(bounds)
    ]
    return [*inner, f">={bounds[-1]}"]


def _interval_names(cuts: Floats) -> list[str]:
    """Name the bins with the fewest digits that place each edge within a hundredth of the narrowest."""
    slack = np.diff(cuts).min() / 100 if len(cuts) > 1 else abs(cuts[0]) / 10_000
    for digits in range(4, 18):
        rounded = np.array([float(f"{cut:.{digits}g}") for cut in cuts])
        if np.abs(rounded - cuts).max() <= slack:
            break
    shown = [repr(float(cut) + 0.0).removesuffix(".0") for cut in rounded]
    inner = [f"[{low}, {high})" for low, high in itertools.pairwise(shown)]
    return [f"<{shown[0]}", *inner, f">={shown[-1]}"]


def _read_steps(X: Any, lengths: ArrayLike | None, n_features: int) -> tuple[Floats, Indices]:
    """Return every step, shape (total_length, n_features), and the length of each sequence."""
    if isinstance(X, Sequences):
        X = as_sequences(X, lengths)
        return _one_sequence([step for sequence in X for step in sequence], n_features), X.lengths
    X = as_container(X, "X")
    if lengths is not None:
        steps = _one_sequence(X, n_features)
        return steps, checked_lengths(lengths, len(steps))
    if isinstance(X, np.ndarray) and X.ndim > 1:
        if X.ndim == 2 and (n_features > 1 or X.shape[1] == 1):
            return _one_sequence(X, n_features), np.array([len(X)])
        rows = _one_sequence(X.reshape(X.shape[0] * X.shape[1], *X.shape[2:]), n_features)
        seen = ~np.isnan(rows).all(axis=1).reshape(X.shape[:2])
        sizes = (seen * np.arange(1, X.shape[1] + 1)).max(axis=1, initial=0)
        return rows[(np.arange(X.shape[1]) < sizes[:, None]).ravel()], sizes
    depth = _numbers(X[0]).ndim if len(X) else 1
    if depth == 0 or (depth == 1 and n_features > 1 and len(X) and len(X[0])):
        return _one_sequence(X, n_features), np.array([len(X)])
    parts = [_one_sequence(part, n_features) for part in X]
    if depth == 1 and len(parts) > 1 and all(len(part) == 1 for part in parts):
        raise InputError(
            f"X could be {len(X)} sequences of one value or, as hmmlearn reads it, one sequence. Say which "
            f"with lengths=[1] * {len(X)} or lengths=[{len(X)}]."
        )
    return np.concatenate([np.empty((0, n_features)), *parts]), np.array(list(map(len, parts)), np.int64)


def _one_sequence(values: Any, n_features: int) -> Floats:
    steps = _numbers(values)
    if steps.ndim == 1 and (n_features == 1 or not len(steps)):
        steps = steps.reshape(-1, n_features)
    if steps.ndim != 2 or steps.shape[1] != n_features:
        raise InputError(
            Argument("X"),
            f" holds data of shape {steps.shape}, and this model needs (length, {n_features}): a row for "
            "each step and a column for each feature that it was fitted on.",
        )
    return steps


def _numbers(values: Any) -> Floats:
    try:
        array = np.asarray(as_container(values, "X") if isinstance(values, Iterable) else values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype.kind == "O":
            array = np.where(np.vectorize(is_gap, [bool])(array), np.nan, array)
        return np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"X does not hold rows of real numbers ({error}). Give only the columns that the model was "
            "fitted on, with NaN for a missing value."
        ) from None
