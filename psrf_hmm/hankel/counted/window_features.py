"""Features of the past or the future part of a window, in place of the indicators of its strings."""

import reprlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, vstack

from psrf_hmm.arrays import Codes, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.counted.windows import number_windows
from psrf_hmm.hankel.statistics import Nesting
from psrf_hmm.kernels.psr.counting import N_MARKS
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.sequences.alphabet import GAP, Alphabet
from psrf_hmm.state.checks import as_floats

MOST_BUCKETS = 2**20
_CELLS_AT_ONCE = 2**20
_BYTES_PER_ENTRY = 64  # A value and its index, in the several copies that a solve makes.
_MIXERS = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)  # those of SplitMix64


@dataclass(frozen=True)
class HashedFeatures:
    """Features for large alphabets: each string adds 1 or -1 to one of a fixed number of buckets.

    Parameters
    ----------
    n_buckets : int
        The number of features for each length of string, up to 1,048,576.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> hashed = ph.HashedFeatures(64)
    >>> psr = ph.PSR(history_features=hashed, test_features=hashed).fit(["abcabd" * 20] * 5)
    >>> psr.top_k("abcab", 1)[0][0]
    'd'
    """

    n_buckets: int = 1024

    def __post_init__(self) -> None:
        if whole_number(self.n_buckets, "n_buckets") > MOST_BUCKETS:
            raise InputError(f"n_buckets is {self.n_buckets:,}, and the limit is {MOST_BUCKETS:,}. Lower it.")


Features = HashedFeatures | Callable[[tuple[Any, ...]], Any]


class FeatureTable(NamedTuple):
    """The features of each distinct string, and which of those strings each window has."""

    values: csr_array
    nesting: Nesting  # A feature's length is how many of the nearest symbols it depends on.
    leaves: Indices

    @property
    def size(self) -> int:
        return int(self.values.shape[0])

    def rows(self, leaves: Indices) -> csr_array:
        _check_entries(np.diff(self.values.indptr)[leaves].sum())
        return self.values[leaves]


def feature_table(
    features: Features, strings: Codes, alphabet: Alphabet, is_past: bool, standardize: bool
) -> FeatureTable:
    """Evaluate features on strings of tokens, of shape (n_windows, length), with the nearest token first."""
    leaves, firsts = _number(strings, strings.shape[1], len(alphabet))
    distinct = strings[firsts]
    if isinstance(features, HashedFeatures):
        lengths = np.repeat(np.arange(1, strings.shape[1] + 1), features.n_buckets)
        nesting = Nesting(lengths, np.full(len(lengths), -1))
        return FeatureTable(_hashed(distinct, features.n_buckets), nesting, leaves)
    values = csr_array(vstack(list(_called(features, distinct, alphabet, is_past))))
    if standardize:
        values = _like_indicators(values)
    return FeatureTable(values, _nesting(values, distinct, len(alphabet)), leaves)


def _number(strings: Codes, length: int, n_symbols: int) -> tuple[Indices, Indices]:
    return number_windows(strings.ravel(), strings.shape[1] * np.arange(len(strings)), length, n_symbols)


def _hashed(strings: Codes, n_buckets: int) -> csr_array:
    hashes = np.zeros(strings.shape, np.uint64)
    mixed = np.ones(len(strings), np.uint64)
    for depth, tokens in enumerate(strings.T):
        mixed = mixed + (tokens + N_MARKS).astype(np.uint64)
        for mixer in _MIXERS:
            mixed = (mixed ^ (mixed >> np.uint64(29))) * mixer
        hashes[:, depth] = mixed >> np.uint64(31)
    is_read = strings != GAP
    is_read[:, 1:] &= np.logical_and.accumulate(strings[:, :-1] >= 0, axis=1)  # nothing past a gap or a mark
    rows, depths = np.nonzero(is_read)
    buckets, signs = np.divmod(hashes[is_read].astype(np.int64), 2)
    return csr_array(
        (2.0 * signs - 1, (rows, depths * n_buckets + buckets % n_buckets)),
        shape=(len(strings), strings.shape[1] * n_buckets),
    )


def _called(
    function: Callable[[tuple[Any, ...]], Any], strings: Codes, alphabet: Alphabet, is_past: bool
) -> Iterator[csr_array]:
    """Yield the function's values a block at a time, so that wide sparse ones are never all dense."""
    name = "history_features" if is_past else "test_features"
    block, width, n_entries = [], 0, 0
    for number, tokens in enumerate(strings.tolist(), 1):
        labels = tuple(alphabet[code] for code in takewhile(lambda token: token >= 0, tokens))
        labels = labels[::-1] if is_past else labels
        try:
            returned = function(labels)
        except Exception as error:
            raise InputError(
                f"{name} raised {error!r} for {labels!r}. It must accept any tuple of labels. Near the "
                "edge of a sequence the tuple is short, or empty."
            ) from error
        vector = as_floats(returned)
        is_sound = vector is not None and vector.ndim <= 1 and vector.size and np.isfinite(vector).all()
        if vector is None or not is_sound or vector.size != (width := width or vector.size):
            raise InputError(
                f"{name} returned {reprlib.repr(returned)} for {labels!r}. Make it return a flat, non-empty "
                "list of finite numbers, of the same length every time."
            )
        block.append(vector.ravel())
        if len(block) * width >= _CELLS_AT_ONCE or number == len(strings):
            part, block = csr_array(np.array(block)), []
            n_entries += part.nnz
            _check_entries(n_entries / number * len(strings))
            yield part


def _like_indicators(values: csr_array) -> csr_array:
    """Move each feature to touch 0 and scale it to at most 1, which the estimator's pseudocounts presume."""
    least, most = values.min(axis=0).toarray().ravel(), values.max(axis=0).toarray().ravel()
    offsets = np.clip(0.0, least, most)
    values.data -= offsets[values.indices]
    sizes = np.maximum(most - offsets, offsets - least)
    return csr_array(values @ diags_array(1 / np.where(sizes > 0, sizes, 1.0)))


def _nesting(values: csr_array, strings: Codes, n_symbols: int) -> Nesting:
    """Return how many symbols settle each feature, and a shorter one that is 1 wherever it is set."""
    reaches = np.ones(values.shape[1], np.int64)
    for length in range(1, strings.shape[1]):
        groups, firsts = _number(strings, length, n_symbols)
        reaches[(values != values[firsts[groups]]).indices] = length + 1
    stems, (own, others) = np.full(len(reaches), -1), values[values.argmax(axis=0)].nonzero()
    is_shorter = reaches[others] == reaches[own] - 1
    stems[own[is_shorter]] = others[is_shorter]
    if is_shorter.any():
        rows, columns = values.nonzero()
        stems[columns[values[rows, stems[columns]] != 1]] = -1
    return Nesting(reaches, stems)


def _check_entries(n_entries: float) -> None:
    check_memory(
        _BYTES_PER_ENTRY * n_entries,
        "The features of the windows",
        "Use fewer or sparser features, or lower history_length and test_length.",
    )
