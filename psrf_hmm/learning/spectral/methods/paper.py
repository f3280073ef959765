"""The algorithms of Jiang, Kulesza and Singh (NeurIPS 2018) as printed, from statistics to models.

Nothing here is regularised or smoothed. docs/paper.md maps the paper's symbols to these names.
"""

from functools import cached_property
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, vstack
from scipy.sparse.linalg import norm

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import InputError
from psrf_hmm.hankel.statistics import HankelStatistics
from psrf_hmm.learning.subspaces import (
    ROUNDING,
    Singular,
    dense,
    independent_columns,
    leading_singular,
    pseudo_inverse,
    row_combinations,
    unit_rows,
)
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Projection
from psrf_hmm.validation import whole_number

DEFAULT_F_SCALE = 100.0  # the λ of the paper's experiments
_RIGHT_ANGLE = 1e-8  # a smaller cosine leaves the direction of f undetermined


def solve_direct(
    statistics: HankelStatistics, basis: tuple[Indices, Indices] | None = None
) -> PredictiveStateModel:
    """Solve Eq. 3, or Eq. 5 if the statistics have an f, by inverting a square matrix.

    Parameters
    ----------
    statistics : HankelStatistics
    basis : (test indices, history indices), optional
        The block to invert, from ``pivot_basis``. Entries of f that depend linearly on the others are
        then left out. By default every test, history and entry of f is used.
    """
    n_tests, n_histories = statistics.hankel.shape
    if basis is None:
        tests, histories = np.arange(n_tests), np.arange(n_histories)
        entries = np.arange(statistics.feature_hankel.shape[0])
    else:
        (tests, histories), entries = basis, _independent_entries(statistics)
    size = len(tests) + len(entries)
    rows = f"{len(tests)} tests" + (f" and {len(entries)} entries of f" if len(entries) else "")
    remedy = "Give other tests and histories, leave both out to have them chosen, or use method='svd'."
    if size != len(histories):
        raise InputError(
            f"method='direct' inverts a square matrix, but there are {rows} for {len(histories)} "
            f"histories. {remedy}"
        )
    block = dense(vstack([statistics.hankel[tests], statistics.feature_hankel[entries]], "csr")[:, histories])
    rank = np.linalg.matrix_rank(unit_rows(unit_rows(block).T), rtol=ROUNDING)
    if rank < size:
        raise InputError(
            f"method='direct' needs an invertible matrix, but that of {rows} on {size} histories has "
            f"rank {rank}. {remedy}"
        )
    inverse = np.zeros((n_histories, size))
    inverse[histories] = np.linalg.inv(block)
    chosen_tests = np.zeros((n_tests, len(tests)))
    chosen_tests[tests, np.arange(len(tests))] = 1.0
    chosen_entries = np.zeros((statistics.feature_hankel.shape[0], len(entries)))
    chosen_entries[entries, np.arange(len(entries))] = 1.0
    return _model(statistics, chosen_tests, chosen_entries, inverse, len(entries))


def pivot_basis(statistics: HankelStatistics, rank: int) -> tuple[Indices, Indices]:
    """Return the indices of tests and histories on which ``solve_direct`` is well conditioned.

    ``rank`` is the size of the whole state, so there are ``rank - rank(f)`` tests and ``rank`` histories.
    """
    rank = whole_number(rank, "rank")
    known = dense(statistics.feature_hankel[_independent_entries(statistics)])
    if rank < len(known):
        raise InputError(
            f"rank is {rank}, but method='direct' keeps all of f in the state, and f has {len(known)} "
            f"independent entries. Give a rank of at least {len(known)}, or use method='angles'."
        )
    rest = leading_singular(statistics.hankel, rank - len(known), outside=np.linalg.qr(known.T)[0])
    check_rank(rank, len(known) + len(rest.values))
    tests = independent_columns(rest.left.T)
    state_rows = np.vstack([dense(statistics.hankel[tests]), known])
    return tests, independent_columns(np.linalg.qr(state_rows.T)[0].T)


def solve_projected(
    statistics: HankelStatistics, test_projection: ArrayLike, f_projection: ArrayLike | None = None
) -> PredictiveStateModel:
    """Run Algorithm 1.

    Parameters
    ----------
    statistics : HankelStatistics
    test_projection : array of shape (n_tests, rank)
        ``U_T``.
    f_projection : array of shape (m, rank), optional
        ``U_f``, with a row for every entry of f, whether or not the statistics kept it. None without f.
    """
    on_tests = _checked_projection(test_projection, "U_T")
    n_tests, rank = statistics.hankel.shape[0], on_tests.shape[1]
    if len(on_tests) != n_tests or rank == 0:
        raise InputError(
            f"U_T has shape {on_tests.shape}. Give it a row for each of the {n_tests} tests, and a column "
            "for each dimension of the state."
        )
    features = statistics.features
    width = 0 if features is None else len(features.f(()))
    on_f = _checked_projection(np.zeros((0, rank)) if f_projection is None else f_projection, "U_f")
    if on_f.shape != (width, rank):
        raise InputError(
            f"U_f has shape {on_f.shape}. Give it a row for each of the {width} entries of f, and {rank} "
            "columns like U_T."
        )
    if features is None:
        return _template(statistics, on_tests, on_f, 0)
    inverse = _design_inverse(statistics, on_tests, on_f[features.columns])
    return _model(statistics, on_tests, on_f, inverse, int(np.linalg.matrix_rank(on_f)), np.arange(width))


class PaperSolver:
    """Algorithms 2 and 3 at any rank up to ``max_rank``, sharing the work that they have in common."""

    def __init__(self, statistics: HankelStatistics, max_rank: int) -> None:
        self.statistics = statistics
        self.max_rank = max_rank
        self._directions: dict[int, tuple[Floats, Floats]] = {}

    @property
    def supported_rank(self) -> int:
        """The largest rank that ``svd`` takes."""
        return len(self._stacked_svd.values)

    @property
    def supported_angles_rank(self) -> int:
        """The largest rank that ``angles`` takes, to which f adds nothing."""
        return len(self._hankel_svd.values)

    @property
    def singular_values(self) -> Floats:
        """The leading singular values of ``P_T,H``, scaled to probabilities."""
        return self._hankel_svd.values / self.statistics.weights.sum()

    def supported_n_relevant(self, rank: int) -> int:
        """Return the largest d that ``angles`` takes at this rank."""
        return len(self.cosines(rank))

    def cosines(self, rank: int) -> Floats:
        """Return the non-zero cosines of the principal angles between f and the tests, largest first."""
        return self._principal_directions(rank)[0]

    def svd(self, rank: int) -> PredictiveStateModel:
        """Run Algorithm 2."""
        check_rank(whole_number(rank, "rank"), self.supported_rank)
        on_tests, on_f = np.split(self._stacked_svd.left[:, :rank], [self.statistics.hankel.shape[0]])
        n_relevant = int(np.linalg.matrix_rank(on_f)) if len(on_f) else 0
        return _template(self.statistics, on_tests, on_f, n_relevant)

    def angles(self, rank: int, n_relevant: int, f_scale: float = DEFAULT_F_SCALE) -> PredictiveStateModel:
        """Run Algorithm 3."""
        n_relevant = whole_number(n_relevant, "n_relevant", 0)
        if isinstance(f_scale, bool) or not isinstance(f_scale, Real) or not 0 < f_scale < np.inf:
            raise InputError(f"f_scale is {f_scale!r}. Give a positive number, such as 100.")
        statistics, directions = self.statistics, self._principal_directions(rank)[1]
        if n_relevant > directions.shape[1]:
            raise InputError(
                f"n_relevant is {n_relevant}, but at rank {rank} these statistics and this f support at most "
                f"{directions.shape[1]}. Lower it, or leave it as 'auto'."
            )
        if n_relevant == 0:
            return _template(statistics, self._hankel_svd.left[:, :rank], directions[:, :0], 0)
        # λ weighs unit rows against probabilities, and counts are those times their total.
        total = statistics.weights.sum() if np.isfinite(statistics.n_starts) else 1.0
        relevant = f_scale * total * directions[:, :n_relevant]
        stacked = vstack([statistics.hankel, csr_array((statistics.feature_hankel.T @ relevant).T)], "csr")
        left = leading_singular(stacked, rank, zero=0.0).left
        on_tests, on_relevant = np.split(left, [statistics.hankel.shape[0]])
        return _template(statistics, on_tests, relevant @ on_relevant, n_relevant)

    @cached_property
    def _hankel_svd(self) -> Singular:
        return leading_singular(self.statistics.hankel, self.max_rank)

    @cached_property
    def _stacked_svd(self) -> Singular:
        if self.statistics.features is None:
            return self._hankel_svd
        stacked = vstack([self.statistics.hankel, self.statistics.feature_hankel], "csr")
        return leading_singular(stacked, self.max_rank)

    @cached_property
    def _nearest_combinations(self) -> Floats:
        """For each right singular vector of ``P_T,H``, the mix of f's entries that comes nearest to it."""
        return row_combinations(self.statistics.feature_hankel, self._hankel_svd.right)

    def _principal_directions(self, rank: int) -> tuple[Floats, Floats]:
        check_rank(whole_number(rank, "rank"), self.supported_angles_rank)
        if rank not in self._directions:  # A search tries every d at each rank.
            self._directions[rank] = self._find_directions(rank)
        return self._directions[rank]

    def _find_directions(self, rank: int) -> tuple[Floats, Floats]:
        """Lines 1 to 4 of Algorithm 3: the cosines, and ``U′`` with a column for each."""
        feature_hankel = self.statistics.feature_hankel
        if not norm(feature_hankel):
            return np.zeros(0), np.zeros((feature_hankel.shape[0], 0))
        # Projecting the tests onto f gives the same angles without an orthonormal basis of a wide f.
        nearest = self._nearest_combinations[:, :rank]
        _, cosines, rotation = np.linalg.svd(feature_hankel.T @ nearest, full_matrices=False)
        kept = cosines > _RIGHT_ANGLE
        return cosines[kept], nearest @ rotation[kept].T / cosines[kept]


def _template(
    statistics: HankelStatistics, on_tests: Floats, on_f: Floats, n_relevant: int
) -> PredictiveStateModel:
    """Algorithm 1, for a ``U_f`` over the entries of f that the statistics kept."""
    return _model(statistics, on_tests, on_f, _design_inverse(statistics, on_tests, on_f), n_relevant)


def _design_inverse(statistics: HankelStatistics, on_tests: Floats, on_f: Floats) -> Floats:
    design = statistics.hankel.T @ on_tests
    if on_f.size:
        design += statistics.feature_hankel.T @ on_f
    return pseudo_inverse(design.T)


def _model(
    statistics: HankelStatistics,
    on_tests: Floats,
    on_f: Floats,
    inverse: Floats,
    n_relevant: int,
    columns: Indices | None = None,
) -> PredictiveStateModel:
    operators, readout = statistics.operator_sums(on_tests, inverse)
    features, projection = statistics.features, None
    if features is not None and on_f.size:
        projection = Projection(features.f, features.columns if columns is None else columns, on_f)
    return PredictiveStateModel(
        statistics.alphabet,
        statistics.terminates,
        statistics.first_tests @ on_tests,
        operators,
        readout,
        projection=projection,
        n_relevant=n_relevant,
    )


def _independent_entries(statistics: HankelStatistics) -> Indices:
    return independent_columns(unit_rows(dense(statistics.feature_hankel)).T)


def check_rank(rank: int, supported: int) -> None:
    """Refuse a rank above the supported one."""
    if rank > supported:
        raise InputError(
            f"rank is {rank}, but these statistics support at most {supported}. Lower it, leave it as "
            "'auto', or use more data or longer tests and histories."
        )


def _checked_projection(values: ArrayLike, name: str) -> Floats:
    try:
        matrix = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError):
        matrix = np.array(np.nan)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(f"{name} is not a matrix of finite numbers. Give projection=(U_T, U_f), both 2-D.")
    return matrix
