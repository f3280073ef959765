"""Finding slow variation in symbols: a period, or regimes that each last for hundreds of steps."""

from typing import NamedTuple

import numpy as np

from psrf_hmm.arrays import Codes, Floats, Indices, normalised_rows, sum_by
from psrf_hmm.learning.em.starts import cluster
from psrf_hmm.sequences.ragged import Sequences, offsets_of
from psrf_hmm.sequences.splitting import Weighted

MOST_REGIMES = 6
_LONGEST_LAG, _LONGEST_PERIOD = 150, 12
_CLEAR_PERIOD, _CLEAR_REGIMES, _LOUDEST = 4.0, 3.0, 4.0  # standard errors
_BLOCK = 25
_REACHES = (6, 24)  # in blocks
# Rarer symbols count as one: first and second in a pair, and in the search for a period.
_MOST_BEFORE, _MOST_AFTER, _MOST_LAGGED = 8, 32, 16
_LEAST_EXPECTED = 20


class Drift(NamedTuple):
    """Blocks of the data, and where each lies along the directions in which its statistics vary slowly."""

    owners: Indices
    starts: Indices
    coordinates: Floats  # (n_blocks, n_directions), the strongest direction first

    def regimes(
        self, sequences: Sequences, weights: Floats, n_regimes: int, rng: np.random.Generator
    ) -> list[Weighted]:
        """Cluster the blocks, and return the stretches of each cluster that has any."""
        labels = cluster(self.coordinates[:, : n_regimes - 1], n_regimes, rng)
        firsts = np.flatnonzero(np.diff(self.owners * n_regimes + labels, prepend=-1))
        lengths = _BLOCK * np.diff(firsts, append=len(labels))
        labels, owners = labels[firsts], self.owners[firsts]
        stretches = sequences._pieces(self.starts[firsts], lengths, owners).with_terminates(False)
        return [Weighted(stretches[labels == n], weights[owners[labels == n]]) for n in np.unique(labels)]


def find_drift(sequences: Sequences) -> Drift | None:
    """Return the drift, if blocks clearly resemble those that came a while before them.

    The block just before is left out, since a fast chain remembers some of it too.
    """
    counts = np.where(sequences.lengths < 3 * _BLOCK, 0, sequences.lengths // _BLOCK)
    if not counts.any():
        return None
    owners, bounds = np.repeat(np.arange(len(sequences)), counts), offsets_of(counts)
    numbers, first, last = np.arange(len(owners)), bounds[owners], bounds[owners + 1]
    starts = sequences.offsets[owners] + _BLOCK * (numbers - first)

    def window(values: Floats, since: int, until: int) -> Floats:
        """Sum the values over the blocks at these distances from each, within its sequence."""
        sums = np.cumsum(np.vstack([np.zeros(values.shape[1]), values]), axis=0)
        return sums[np.clip(numbers + until + 1, first, last)] - sums[np.clip(numbers + since, first, last)]

    def evidence(values: Floats, reach: int) -> float:
        products = np.einsum("ij,ij->i", values, window(values, -reach, -2))
        return float(products.sum() / np.sqrt(products @ products + 1e-9))

    kinds = _residuals(sequences.codes[starts[:, None] + np.arange(_BLOCK)])
    options = [(evidence(values, reach), values, reach) for values in kinds for reach in _REACHES]
    strength, values, reach = max(options, key=lambda option: option[0])
    if strength < _CLEAR_REGIMES:
        return None
    lagged = values.T @ window(values, -reach, -2)
    directions = np.linalg.eigh(lagged + lagged.T).eigenvectors[:, ::-1]
    return Drift(owners, starts, window(values, -reach // 2, reach // 2) @ directions[:, : MOST_REGIMES - 1])


def _residuals(blocks: Codes) -> tuple[Floats, Floats]:
    """Return how far each block's counts are from a Markov chain's: those of symbols, and those of pairs.

    They are in units of their noise. Symbols alone are the keener test where regimes differ in them.
    """
    ranks = _ranks(blocks)
    shape = len(blocks), min(ranks.max() + 1, _MOST_BEFORE), min(ranks.max() + 1, _MOST_AFTER)
    cells = np.arange(len(blocks))[:, None], ranks[:, :-1], ranks[:, 1:]
    is_seen = (blocks[:, :-1] >= 0) & (blocks[:, 1:] >= 0)
    places = np.ravel_multi_index(cells, shape, mode="clip")
    pairs = sum_by(places.ravel(), is_seen.ravel().astype(float), int(np.prod(shape))).reshape(shape)
    pooled = pairs.sum(axis=0)
    excess = pairs - pairs.sum(axis=2, keepdims=True) * normalised_rows(pooled + 1e-9)

    def scaled(values: Floats, expected: Floats) -> Floats:
        is_common = expected >= _LEAST_EXPECTED
        return values[:, is_common] / np.sqrt(expected[is_common] / len(blocks))

    return scaled(excess.sum(axis=1), pooled.sum(axis=0)), scaled(excess, pooled)


def find_period(sequences: Sequences) -> int | None:
    """Return the period, if there is one, at whose multiples steps are more alike than at other lags."""
    lags = np.arange(2, min(_LONGEST_LAG, int(sequences.lengths.max(initial=0)) // 2))
    if len(lags) < 5:
        return None
    # A fast chain makes a few short lags very alike, so no one lag may count for much.
    likeness = np.clip(_likeness(sequences[sequences.lengths > len(lags) // 4], lags), -_LOUDEST, _LOUDEST)
    periods = np.arange(2, min(_LONGEST_PERIOD, lags[-1] // 3) + 1)
    combs = lags % periods[:, None] == 0
    contrasts = combs - combs.mean(axis=1, keepdims=True)
    evidence = contrasts @ likeness / np.linalg.norm(contrasts, axis=1)
    return int(periods[np.argmax(evidence)]) if evidence.max() > _CLEAR_PERIOD else None


def _likeness(sequences: Sequences, lags: Indices) -> Floats:
    """Return the autocorrelation at each lag, in standard errors, of what a Markov chain fails to predict."""
    ranks, lengths = np.minimum(_ranks(sequences.codes), _MOST_LAGGED - 1), sequences.lengths
    n, before = int(ranks.max()) + 1, np.roll(ranks, 1)
    pairs = sum_by(before * n + ranks, np.ones(len(ranks)), n * n).reshape(n, n)
    errors = (np.eye(n)[ranks] - normalised_rows(pairs + 1e-9)[before]) / np.sqrt(pairs.sum(axis=0))
    errors[sequences.codes < 0] = errors[sequences.offsets[:-1]] = 0
    # Zeros between the sequences keep every pair of steps within one of them.
    places = np.arange(len(ranks)) + lags[-1] * np.repeat(np.arange(len(lengths)), lengths)
    size = 1 << int(places[-1] + lags[-1]).bit_length()
    power = sum(np.abs(np.fft.rfft(sum_by(places, column, size))) ** 2 for column in errors.T)
    n_pairs = np.maximum(lengths - lags[:, None], 0).sum(axis=1)
    noise = np.linalg.norm(errors.T @ errors) / len(errors) * np.sqrt(n_pairs)
    return np.fft.irfft(power, size)[lags] / (noise + 1e-12)


def _ranks(codes: Codes) -> Indices:
    """Number the symbols again, from the commonest."""
    _, kinds, totals = np.unique(codes, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-totals, kind="stable"))[kinds.reshape(codes.shape)]
