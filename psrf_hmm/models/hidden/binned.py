"""An HMM of measurements or counts that were put into bins."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, Self, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError, UnknownSymbolError
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.parameters import as_names, as_probabilities
from psrf_hmm.sequences.alphabet import Alphabet, is_gap
from psrf_hmm.sequences.bins import as_edges, bin_alphabet, bin_codes, with_binning_hint
from psrf_hmm.sequences.convert import as_container, as_sequences, checked_lengths
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.vectors import read_rows, without_ids
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

Method = TypeVar("Method", bound=Callable[..., Any])


def _pointing_to_discretize(method: Method) -> Method:
    @wraps(method)
    def checked(*args: Any, **options: Any) -> Any:
        try:
            return method(*args, **options)
        except InputError as error:
            arrays = [given for given in (*args, *options.values()) if isinstance(given, np.ndarray)]
            if isinstance(error, UnknownSymbolError) or any(array.dtype.kind == "f" for array in arrays):
                raise with_binning_hint(error) from None
            raise

    return cast(Method, checked)


class BinnedHMM(HMM):
    """An ``HMM`` whose symbols are bins of numbers. ``VectorHMM.binned`` makes one.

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
    counts : bool, or one for each feature, default False
        Whether the values are whole numbers from 0.
    columns : sequence of labels, optional
        The names of the features, by which ``discretize`` finds them in a DataFrame.
    categories : dict, optional
        The labels of each feature that holds categories, by its place. Its edges are 1, 2, ..., or none.

    Examples
    --------
    >>> hmm = BinnedHMM([1], [[1]], [[0.2, 0.5, 0.3]], edges=[[0, 1.5]])
    >>> list(hmm.discretize([-3.2, 0.4, np.nan, 1.5]))
    [['<0', '[0, 1.5)', None, '>=1.5']]
    """

    _record_kind = "binned_hmm"
    edges: tuple[Floats, ...]
    counts: bool | tuple[bool, ...]
    columns: tuple[Any, ...] | None
    categories: Mapping[int, tuple[Any, ...]]

    def __init__(
        self,
        start: ArrayLike,
        transitions: ArrayLike,
        emissions: ArrayLike,
        edges: Iterable[ArrayLike],
        alphabet: Iterable[Any] | None = None,
        ends: ArrayLike | None = None,
        empty: float = 0.0,
        counts: bool | Sequence[bool] = False,
        states: Iterable[Any] | None = None,
        *,
        columns: Iterable[Any] | None = None,
        categories: Mapping[int, Iterable[Any]] | None = None,
    ) -> None:
        given: list[Any] = list(edges)
        if np.shape(counts) not in ((), (len(given),)):
            raise InputError(f"counts is {counts!r}. Give True or False, or one for each feature.")
        is_count = np.broadcast_to(counts, len(given)).astype(bool).tolist()
        cuts = tuple(map(as_edges, given, ["edges"] * len(given), is_count))
        known = {place: tuple(Alphabet(labels)) for place, labels in (categories or {}).items()}
        for place, names in known.items():
            if place not in range(len(cuts)) or cuts[place].tolist() not in ([], [*range(1, len(names))]):
                raise InputError(f"categories[{place!r}] fits no feature. Give it the edges 1, 2, and so on.")
        if any(map(len, cuts)):
            n_bins = math.prod(len(feature) + 1 for feature in cuts)
            as_probabilities(emissions, "emissions", ("n_states", n_bins))
        labels = bin_alphabet(cuts, is_count, alphabet, known)
        self._set(edges=cuts, counts=is_count[0] if len(set(is_count)) == 1 else tuple(is_count))
        self._set(
            categories=known, columns=None if columns is None else as_names(columns, len(cuts), "columns")
        )
        super().__init__(start, transitions, emissions, labels, ends, empty, states)

    def discretize(self, X: Any, lengths: ArrayLike | None = None) -> Sequences:
        """Put raw data into this model's bins, ready for any model, learner or ``compare``.

        Parameters
        ----------
        X : array-like
            One sequence of shape (length, n_features), as in hmmlearn; a list of those; or an array of
            shape (n_sequences, length, n_features), in which trailing NaN are padding. With one feature,
            the last axis may be left out. NaN, ``None`` and masked values are gaps. A model with
            ``categories`` reads ``X`` as a ``VectorHMM`` does. A dict of tables gives its keys as ids.
        lengths : array-like of shape (n_sequences,), optional
            The lengths of the sequences, if ``X`` holds them one after another.

        Returns
        -------
        Sequences
            In this model's alphabet.
        """
        X, ids = (X, X.ids) if isinstance(X, Sequences) else without_ids(X, "X")
        if self.categories or (self.columns and _has_frames(X)):
            data = read_rows(X, lengths, self.columns, self.categories, n_features=len(self.edges))
            steps, offsets = data.rows, data.offsets
        else:
            steps, sizes = _read_steps(X, lengths, len(self.edges))
            offsets = offsets_of(sizes)
        self._check_values(steps)
        codes = bin_codes(steps, self.edges)
        terminates = X.terminates if isinstance(X, Sequences) else None
        return Sequences(codes, offsets, self.alphabet_, terminates)._with(ids=ids)

    def _check_values(self, steps: Floats) -> None:
        is_cut = np.array([len(cuts) > 0 for cuts in self.edges])
        if np.isinf(steps[:, is_cut]).any():
            raise InputError(
                Argument("X"), " holds infinity, which the model cannot emit. Use NaN for a missing value."
            )
        values = steps[:, is_cut & np.array(self.counts)]
        if (bad := (values < 0) | (values > np.floor(values))).any():
            raise InputError(
                Argument("X"),
                f" holds {values[bad][0]}, and this model emits counts. Give whole numbers from 0, and NaN "
                "for a missing value.",
            )

    # These read symbols, and may be given raw numbers by mistake.
    _read = _pointing_to_discretize(HMM._read)
    predict_next = _pointing_to_discretize(HMM.predict_next)
    complete = _pointing_to_discretize(HMM.complete)
    chance_of = _pointing_to_discretize(HMM.chance_of)
    sample = _pointing_to_discretize(HMM.sample)

    def _to_record(self, writer: Writer) -> Fields:
        features: list[Fields] = [{"edges": edges} for edges in self.edges]
        for place, labels in self.categories.items():
            features[place]["categories"] = describe_labels(labels)
        counts = list(self.counts) if isinstance(self.counts, tuple) else self.counts
        names = {} if self.columns is None else {"columns": describe_labels(self.columns)}
        return {**super()._to_record(writer), "features": features, "counts": counts, **names}

    @classmethod
    def _from_record(cls, record: Record, **options: Any) -> Self:
        features, counts = record.parts("features"), record.value("counts", bool, list)
        record.require(type(counts) is bool or {*map(type, counts)} == {bool}, "counts is not valid")
        return super()._from_record(
            record,
            edges=[feature.array("edges", None) for feature in features],
            counts=counts,
            columns=record.labels("columns") if "columns" in record.fields else None,
            categories={
                place: feature.labels("categories")
                for place, feature in enumerate(features)
                if "categories" in feature.fields
            },
        )


def with_bins_of(source: Any, hmm: HMM) -> HMM:
    """Return a copy of ``hmm`` with any bins that ``source``, a model of the same alphabet, has."""
    chain, rest = (hmm.start, hmm.transitions, hmm.emissions), (hmm.alphabet_, hmm.ends, hmm.empty)
    if isinstance(source, BinnedHMM):
        features: dict[str, Any] = {"columns": source.columns, "categories": source.categories}
        return BinnedHMM(*chain, source.edges, *rest, source.counts, hmm.states, **features)
    return HMM(*chain, *rest, hmm.states)


def _has_frames(X: Any) -> bool:
    return hasattr(X[0] if isinstance(X, list | tuple) and X else X, "columns")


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
