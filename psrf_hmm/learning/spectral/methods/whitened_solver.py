"""The algebra of the default method, on whitened statistics. docs/method.md derives it.

The state is ``b = [1; q; g]``: a constant, the prediction of the leading directions of the tests, and the
leading directions of f. Everything is centred, so what is shrunk falls back on the average.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from weakref import proxy

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator

from psrf_hmm.arrays import Codes, Floats, Indices, sum_by
from psrf_hmm.hankel.exact.relevance import Loadings
from psrf_hmm.hankel.statistics import HankelStatistics, Nesting
from psrf_hmm.learning.spectral.controlled import Control
from psrf_hmm.learning.spectral.methods.f_directions import FDirections, f_directions
from psrf_hmm.learning.spectral.methods.shrinkage import (
    MANY_SYMBOLS,
    Block,
    event_classes,
    rare_symbols,
    shrink,
    symbol_scatters,
)
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.search import Solver
from psrf_hmm.learning.subspaces import bottleneck, product, unexplained
from psrf_hmm.limits import check_memory, memory_limit
from psrf_hmm.models.predictive.classes import ClassModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing

N_REPORTED = 10  # directions of f in relevance_, whether or not they are used
_SYMBOL_PSEUDOCOUNT = 5.0
_STRING_PSEUDOCOUNT = 60.0
_STEM_SHARE = 0.8
_MEAN_PSEUDOCOUNT = 1.0
_RANGE_MARGIN = 0.25
_UNUSED_SHOWN = 4  # singular values past the rank


def check_rank(n_symbols: int, rank: int, n_positions: float = np.inf) -> None:
    """Refuse a rank whose operators would not fit in memory, unless so little data could not reach that."""
    if operator_bytes(n_symbols, min(rank, n_positions)) > memory_limit():
        what = f"Rank {rank:,} with {n_symbols:,} symbols"
        check_memory(operator_bytes(n_symbols, rank), what, "Lower the rank.")


def operator_bytes(n_symbols: int, rank: float) -> float:
    """Return about how much memory it takes to solve for the operators."""
    return 80 * n_symbols * rank**2


def event_frequencies(statistics: HankelStatistics, terminates: bool) -> Floats:
    """Return the smoothed share of each event, which is never 0."""
    n_events = len(statistics.alphabet) + terminates
    counts = sum_by(statistics.events, statistics.weights, n_events)[:n_events] + 0.5
    return counts / counts.sum()


class WhitenedSolver(Solver):
    """Statistics as probabilities, with the contrasts of tests and histories, and the directions of f.

    With ``terminates=False``, ends in the statistics shape the state but are not predicted. Exact
    statistics are not shrunk.
    """

    n_constants = 1

    def __init__(
        self,
        statistics: HankelStatistics,
        most_relevant: int,
        terminates: bool,
        f_noise: float = 0.0,
        decay: float = Settings._field_defaults["decay"],
        control: Control | None = None,
    ) -> None:
        self.statistics, self.decay, self.control = statistics, decay, control
        self.total = float(statistics.weights.sum())
        self.n = self.total if np.isfinite(statistics.n_starts) else np.inf
        self.shares = statistics.weights / self.total
        self.past_shares = (statistics.pools or statistics).weights / self.total
        tests = statistics.tests, statistics.test_nesting, self.shares
        histories = statistics.histories, statistics.history_nesting, self.past_shares
        self.test_means, self.test_contrasts = self._contrasts(*tests)
        self.history_means, self.history_contrasts = self._contrasts(*histories)
        self.terminates, self.frequencies = terminates, event_frequencies(statistics, terminates)
        if control is not None:
            self.frequencies = control.as_counted(self.frequencies[:, None])[:, 0]
        m = 0 if statistics.features is None else len(statistics.features.columns)
        if m and most_relevant:
            self.directions = f_directions(
                statistics, self.test_contrasts, self.history_means, most_relevant, self.n, f_noise
            )
        else:
            shapes = (m, 0), (0,), (len(self.test_means), 0), (len(self.history_means), 0)
            self.directions = FDirections(*map(np.zeros, shapes))
        self._decompositions: dict[tuple[int, float], Decomposition] = {}
        self._latest: tuple[Settings, PredictiveStateModel] | None = None

    def model(self, settings: Settings) -> PredictiveStateModel:
        key = settings._replace(damping=0.0, floor=0.0, caution=0.0, loss=0.0)
        if self._latest is None or self._latest[0] != key:
            decomposition = self.decomposition(key.n_relevant, key.rank, key.trust)
            self._latest = key, decomposition.model(key.rank, key.ridge, key.n_classes, key.foreseen)
        return self._latest[1]._smoothed(self.frequencies, settings.floor, settings.damping, settings.caution)

    def decomposition(self, n_relevant: int, rank: int, trust: float = 1.0) -> "Decomposition":
        """Return a decomposition that covers ``rank``. An earlier one serves if it was made for as much."""
        key = min(n_relevant, len(self.directions.means)), trust
        if key not in self._decompositions or rank > self._decompositions[key].max_rank:
            self._decompositions[key] = Decomposition(self, key[0], rank, trust)
        return self._decompositions[key]

    def relevance(self, n_relevant: int, rank: int, trust: float = 1.0) -> tuple[Floats, Loadings | None]:
        """Return each direction of f's share of all that a model of this size predicts, and its loadings."""
        explained = trust**2 * np.sum(self.directions.with_tests**2, axis=0)
        used = self.decomposition(n_relevant, rank, trust)
        total = explained[: used.n_relevant].sum() + np.sum(used.singular_values**2)
        features, weights, loadings = self.statistics.features, self.directions.weights, None
        if features is not None and len(explained):
            means = features.totals / self.total
            spreads = np.sqrt(np.maximum(features.moments.diagonal() / self.total - means**2, 0.0))
            loadings = Loadings.largest(features.f, features.columns, spreads[:, None] * weights)
        return explained / max(total, explained.sum(), 1e-300), loadings

    def _contrasts(
        self, matrix: csr_array, nesting: Nesting | None, shares: Floats
    ) -> tuple[Floats, csr_array]:
        """Return the mean of each column, and the map that nearly whitens the columns.

        It takes from each string most of what its stem foretells, so that the same evidence does not count
        again at every length. In a large alphabet the single symbols need that extra weight.
        """
        weighted, size = matrix.data * np.repeat(shares, np.diff(matrix.indptr)), matrix.shape[1]
        means, squares = (sum_by(matrix.indices, each, size) for each in (weighted, weighted * matrix.data))
        lengths, stems = nesting or (np.ones(size), np.full(size, -1))
        variances = squares + np.where(lengths > 1, _STRING_PSEUDOCOUNT, _SYMBOL_PSEUDOCOUNT) / self.n
        decays = self.decay ** np.maximum(lengths - 1, 0)
        scales = np.divide(decays, np.sqrt(variances), out=np.zeros(size), where=squares > 0)
        is_contrasted = (stems >= 0) & (means > 0) & (len(self.statistics.alphabet) <= MANY_SYMBOLS)
        foretold = _STEM_SHARE * np.divide(means, means[stems], out=np.zeros(size), where=is_contrasted)
        values, columns = np.array([scales, -foretold * scales]), np.array([np.arange(size), stems % size])
        return means, csr_array((values.T.ravel(), columns.T.ravel(), 2 * np.arange(size + 1)), (size, size))

    @cached_property
    def hankel(self) -> LinearOperator:
        """``P_T,H``, between the contrasts."""
        plain = (self.statistics.pools or self.statistics).hankel
        return product(self.test_contrasts / self.total, plain, self.history_contrasts.T)


class Decomposition:
    """One SVD and one pass over the statistics, which serve every rank up to ``max_rank`` and every ridge."""

    def __init__(self, whitened: WhitenedSolver, n_relevant: int, max_rank: int, trust: float) -> None:
        # A solver holds its decompositions, and a circle of references would keep both in memory.
        self.whitened, self.max_rank = proxy(whitened), max_rank
        statistics, d = whitened.statistics, min(n_relevant, max_rank - 1)
        self.g = FDirections(*(np.ascontiguousarray(trust * part[..., :d]) for part in whitened.directions))
        self.n_relevant = len(self.g.means)
        n_q = max_rank - 1 - self.n_relevant
        # The covariance of tests and histories that a constant and g leave unexplained.
        future = np.column_stack([whitened.test_contrasts @ whitened.test_means, self.g.with_tests])
        past = whitened.history_contrasts @ np.column_stack([whitened.history_means, self.g.with_histories])
        covariance = unexplained(whitened.hankel, future, past)
        left, self.spectrum, right = bottleneck(covariance, n_q + _UNUSED_SHOWN, np.isinf(whitened.n))
        left, self.singular_values, right = left[:, :n_q], self.spectrum[:n_q], right[:, :n_q]
        self.supported_rank = 1 + self.n_relevant + len(self.singular_values)
        check_rank(len(statistics.alphabet), self.supported_rank)
        on_tests, on_histories = whitened.test_contrasts.T @ left, whitened.history_contrasts.T @ right
        self._mean_q = whitened.test_means @ on_tests
        self._start = self._towards_mean(statistics.first_tests @ on_tests, np.array(statistics.n_starts))
        self._q_from_g = left.T @ self.g.with_tests
        self._g_from_z = self.g.with_histories.T @ on_histories
        self._shares = sum_by(statistics.events, whitened.shares, statistics.n_events)
        self._counts = self._shares[: len(statistics.alphabet)] * whitened.total
        # Shrinkage would leave next to nothing of a symbol that is rarer than this.
        least = 0.0 if np.isinf(whitened.n) else self.supported_rank / 2
        self._is_rare = np.zeros(len(self._counts), bool)
        if len(self._counts) > MANY_SYMBOLS and np.isfinite(whitened.n):
            self._is_rare = rare_symbols(self._counts)
        self._frequent = np.flatnonzero((self._counts > least) & ~self._is_rare)
        self._centre(*self._moments(on_tests, on_histories), on_histories)
        self._shrunk: dict[int, Floats] = {}
        self._classes: dict[tuple[int, int], Indices] = {}

    def _towards_mean(self, q: Floats, counts: Floats) -> Floats:
        if np.isinf(self.whitened.n):
            return q
        return q + (self._mean_q - q) * (_MEAN_PSEUDOCOUNT / (counts + _MEAN_PSEUDOCOUNT))[..., None]

    def _centre(self, totals: Floats, scatters: Floats, g_rows: Floats, on_histories: Floats) -> None:
        """Find the means and covariances, given each symbol, of the past ``[g; z]`` and of the next q."""
        whitened, shares, frequent = self.whitened, self._shares, self._frequent
        n_symbols, n_q, d = len(self._counts), len(self.singular_values), self.n_relevant
        means = np.divide(totals, shares[:, None], out=np.zeros(totals.shape), where=shares[:, None] > 0)
        past_means = np.concatenate([self.g.means, whitened.history_means @ on_histories])
        self._past_sums = totals[:, n_q:] - np.outer(shares, past_means)
        self._next_q = self._towards_mean(means[:n_symbols, :n_q], self._counts)
        self._scatters = scatters
        self._scatters -= totals[frequent, :, None] * means[frequent, None, :]
        # f also varies within a row. That is known only in total, so it is shared out.
        within = np.eye(d) + np.outer(self.g.means, self.g.means) - g_rows.T @ g_rows
        self._scatters[:, n_q : n_q + d, n_q : n_q + d] += shares[frequent, None, None] * within

    def _moments(self, on_tests: Floats, on_histories: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the sums of ``[q; g; z]`` by event, its scatters, and each past's g times its root share."""
        whitened, statistics, n_q = self.whitened, self.whitened.statistics, on_tests.shape[1]
        pasts, features = statistics.pools or statistics, statistics.features
        g = np.zeros((len(pasts.weights), 0))
        if features is not None and self.n_relevant:
            g = features.by_past @ self.g.weights / pasts.weights[:, None]
        after, before = [(statistics.next_tests, on_tests)], [(None, g), (statistics.histories, on_histories)]
        if statistics.pools is None:
            totals, scatters = self._sums(statistics.events, whitened.shares, after + before)
        else:  # The futures know the mean past, and the pasts know its spread.
            sums = [features.by_row @ self.g.weights] if features is not None and self.n_relevant else []
            means = np.hstack([*sums, statistics.histories_by_row(on_histories)])
            means /= statistics.weights[:, None]
            totals, scatters = self._sums(statistics.events, whitened.shares, [*after, (None, means)])
            scatters[:, n_q:, n_q:] = self._sums(pasts.events, whitened.past_shares, before)[1]
        return totals, scatters, g * np.sqrt(whitened.past_shares)[:, None]

    def _sums(self, events: Codes, shares: Floats, blocks: Sequence[Block]) -> tuple[Floats, Floats]:
        """Return the weighted sum of the blocks' rows for each event, and their scatter for frequent ones."""
        members = self.whitened.statistics.by_event(events, shares)
        totals = [(members if matrix is None else members @ matrix) @ basis for matrix, basis in blocks]
        return np.hstack(totals), symbol_scatters(members, self._frequent, shares, blocks)

    def _covariances(self, n_q: int) -> Floats:
        """Return the covariance of the next q and the past across each frequent symbol."""
        if n_q not in self._shrunk:
            first = len(self.singular_values)
            future, past = slice(n_q), slice(first, first + self.n_relevant + n_q)
            scatters, n = self._scatters, self.whitened.n
            cross = scatters[:, future, past]
            if np.isfinite(n) and n_q:
                variances = scatters[:, future, future], scatters[:, past, past]
                cross = shrink(cross, *variances, self._counts[self._frequent], self.singular_values[:n_q], n)
            self._shrunk[n_q] = cross
        return self._shrunk[n_q]

    def _coefficients(self, n_q: int, ridge: float, foreseen: float) -> Floats:
        """Return the map from a state to the weights on the past ``[g; z]`` that reproduce it."""
        d, values = self.n_relevant, self.singular_values[:n_q]
        g = np.hstack([-self.g.means[:, None], np.zeros((d, n_q)), np.eye(d)])
        q = np.hstack([-self._mean_q[:n_q, None], np.eye(n_q), np.zeros((n_q, d))])
        on_z = (q - foreseen * self._q_from_g[:n_q] @ g) * (values / (values**2 + ridge))[:, None]
        return np.vstack([g - self._g_from_z[:, :n_q] @ on_z, on_z])

    def _strengths(self, n_q: int) -> Floats:
        """Return how much each direction of the past ``[g; z]`` says about the tests."""
        return np.append(np.linalg.norm(self.g.with_tests, axis=0), self.singular_values[:n_q])

    def _standard_pasts(self, n_q: int) -> tuple[Floats, Floats]:
        """Return the sum of the past before each symbol, in standard deviations, and its strengths."""
        strengths, shares = self._strengths(n_q), np.maximum(self._shares, 1e-300)
        sums = self._past_sums[:, : len(strengths)]
        within = np.einsum("ijj->j", self._scatters)[len(self.singular_values) :][: len(strengths)]
        variances = within / max(shares[self._frequent].sum(), 1e-300) + (1 / shares) @ sums**2
        sums = sums[: len(self._counts)] * self.whitened.total
        return sums / np.sqrt(np.maximum(variances, 1e-300)), strengths

    def _event_classes(self, n_q: int, n_classes: int) -> Indices:
        """Return each event's row of the readout. Rare symbols that follow similar pasts share one."""
        if (n_q, n_classes) not in self._classes:
            strengths = self._strengths(n_q)
            pasts = self._past_sums[:, : len(strengths)] * strengths
            self._classes[n_q, n_classes] = event_classes(
                self._is_rare, pasts, self._shares, n_classes, self.whitened.terminates
            )
        return self._classes[n_q, n_classes]

    def model(
        self, rank: int, ridge: float = 0.0, n_classes: int = 1, foreseen: float = 1.0
    ) -> PredictiveStateModel:
        """Return the model of this rank or the nearest that is supported, with no floor or damping yet."""
        statistics, d, terminates = self.whitened.statistics, self.n_relevant, self.whitened.terminates
        n_symbols, n_q = len(statistics.alphabet), max(min(rank, self.supported_rank) - 1 - d, 0)
        coefficients = self._coefficients(n_q, ridge, foreseen)
        readout = self._past_sums[:, : d + n_q] @ coefficients
        readout[:, 0] += self._shares
        if (control := self.whitened.control) is not None:
            readout = control.shrunk(readout, self._counts, *self._standard_pasts(n_q))
        fallbacks = np.column_stack([np.ones(n_symbols), self._next_q[:, :n_q]])
        own = np.flatnonzero(~self._is_rare)
        operators = fallbacks[own, :, None] * readout[own, None, :]
        operators[np.searchsorted(own, self._frequent), 1:] += self._covariances(n_q) @ coefficients
        projection, smoothing = None, None
        if statistics.features is not None and d:
            features, used = statistics.features, self.g.weights.any(axis=1)
            limits = None if features.extremes is None else features.extremes[:, used]
            if limits is not None:  # Predictions are linear in f, and fail far outside its range.
                limits = limits + _RANGE_MARGIN * np.outer([-1, 1], limits[1] - limits[0])
            projection = Projection(features.f, features.columns[used], self.g.weights[used], limits)
        if np.isfinite(self.whitened.n):
            smoothing = Smoothing(self.whitened.frequencies, fallbacks, 0.0, 0.0)
        readout = readout[: n_symbols + terminates]
        build: Callable[..., PredictiveStateModel] = PredictiveStateModel
        if len(own) < n_symbols:
            classes = self._event_classes(n_q, n_classes)
            readout = np.column_stack([sum_by(classes, column) for column in readout.T])
            build = partial(ClassModel, classes=classes)
        tables = np.append(1.0, self._start[:n_q]), operators, readout
        return build(statistics.alphabet, terminates, *tables, projection=projection, smoothing=smoothing)
