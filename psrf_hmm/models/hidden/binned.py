"""An HMM of measurements or counts that were put into bins."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.parameters import as_names, as_probabilities
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.bins import BinAlphabet, as_edges, bin_alphabet, n_cells
from psrf_hmm.sequences.convert import as_container
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows, as_tables, read_rows
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer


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
    alphabet_: BinAlphabet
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
        if any(map(len, cuts)):  # A file must not have more labels made than it has emissions.
            as_probabilities(emissions, "emissions", ("n_states", n_cells(cuts)))
        self._set(edges=cuts, counts=is_count[0] if len(set(is_count)) == 1 else tuple(is_count))
        self._set(
            categories=known, columns=None if columns is None else as_names(columns, len(cuts), "columns")
        )
        labels = bin_alphabet(cuts, is_count, alphabet, known)
        super().__init__(start, transitions, emissions, labels, ends, empty, states)

    def discretize(self, X: Any, lengths: ArrayLike | None = None) -> Sequences:
        """Return raw data as ``Sequences`` of this model's bins, for any model, learner or ``compare``.

        Parameters
        ----------
        X : array-like
            One sequence of shape (length, n_features), as in hmmlearn; a list of those; or an array of
            shape (n_sequences, length, n_features), in which trailing NaN are padding. With one feature,
            the last axis may be left out. NaN, ``None`` and masked values are gaps. A model with
            ``categories`` reads ``X`` as a ``VectorHMM`` does. A dict of tables gives its keys as ids.
        lengths : array-like of shape (n_sequences,), optional
            The lengths of the sequences, if ``X`` holds them one after another.
        """
        terminates = getattr(X, "terminates", None)
        if isinstance(X, Sequences):  # Counts may have been read as symbols.
            X, lengths, ids = [step for each in X for step in each], X.lengths, X.ids
            data = read_rows(X, lengths, labels={}, n_features=len(self.edges))._with(ids=ids)
        else:
            if not (self.categories or hasattr(X, "columns") or isinstance(X, Mapping | Rows)):
                X, lengths = _tables(as_container(X, "X"), lengths, len(self.edges))
            data = read_rows(X, lengths, self.columns, self.categories, n_features=len(self.edges))
        values = data.rows[:, np.array([len(cuts) > 0 for cuts in self.edges]) & self.counts]
        for value in values[(values < 0) | (values > np.floor(values))][:1]:
            remedy = "Give whole numbers from 0, and NaN for a missing value."
            raise InputError(Argument("X"), f" holds {value}, and this model emits counts. {remedy}")
        return self.alphabet_.binned(data).with_terminates(terminates)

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
        edges = [feature.array("edges", None) for feature in features]
        columns = record.labels("columns") if "columns" in record.fields else None
        known = {
            at: each.labels("categories") for at, each in enumerate(features) if "categories" in each.fields
        }
        return super()._from_record(record, edges=edges, counts=counts, columns=columns, categories=known)


def with_bins_of(source: Any, hmm: HMM) -> HMM:
    """Return a copy of ``hmm`` with any bins that ``source``, a model of the same alphabet, has."""
    chain, rest = (hmm.start, hmm.transitions, hmm.emissions), (hmm.alphabet_, hmm.ends, hmm.empty)
    if isinstance(source, BinnedHMM):
        features: dict[str, Any] = {"columns": source.columns, "categories": source.categories}
        return BinnedHMM(*chain, source.edges, *rest, source.counts, hmm.states, **features)
    return HMM(*chain, *rest, hmm.states)


def _tables(X: Any, lengths: Any, n_features: int) -> tuple[Any, Any]:
    """Return the data and lengths as ``read_rows`` takes them: with no padding, and no axis left out."""
    shape = np.array(X[0], object).shape if len(X) and lengths is None else ()
    is_array = getattr(X, "ndim", 1) > 1
    is_row = len(shape) == 1 and (shape[0] > 0 if n_features > 1 else is_array and shape == (1,))
    if is_row or not shape:
        return X, lengths
    if is_array:
        seen = ~read_rows(X.reshape(-1, *shape[1:]), labels={})._gaps.reshape(X.shape[:2])
        lengths = (seen * np.arange(1, shape[0] + 1)).max(axis=1, initial=0)
        return X[np.arange(shape[0]) < lengths[:, None]], lengths
    if shape == (1,) and len(X) > 1 and all(len(part) == 1 for part in X):
        raise InputError(
            f"X could be {len(X)} sequences of one value or, as hmmlearn reads it, one sequence. Say which "
            f"with lengths=[1] * {len(X)} or lengths=[{len(X)}]."
        )
    parts = (part if hasattr(part, "columns") else as_container(part, "X") for part in X)
    return as_tables(part if len(part) else np.empty((0, n_features)) for part in parts), None
