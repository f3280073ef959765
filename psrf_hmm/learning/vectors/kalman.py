"""Learning a linear system by subspace identification, from canonical variates of past and future."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from psrf_hmm.arrays import Floats, Indices
from psrf_hmm.errors import Argument, InputError
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.estimator import forwards
from psrf_hmm.learning.vectors import windows
from psrf_hmm.learning.vectors.bayes import canonical_directions, unit_free_whitener
from psrf_hmm.learning.vectors.estimator import VectorLearner
from psrf_hmm.limits import check_memory, whole_number, whole_number_or_auto
from psrf_hmm.models.vectors.linear import KalmanModel

_LONGEST_WINDOW, _WIDEST_PAST = 40, 300
_RUNS_NEEDED, _RUNS_WANTED = 3, 5  # for each number in the past
_CLEAR_OF_CHANCE = 3  # Chance gives canonical correlations of up to about 2 √(size / runs).
_BATCH = 4096
_NOISE_FLOOR = 1e-10  # of a column's variance: it keeps the density of noiseless data finite.
_LARGEST_STABLE = 1 - 1e-4


@forwards(KalmanModel, methods="forecast_covariance log_prob modes sample transform")
@dataclass(eq=False, repr=False)
class SpectralKalman(VectorLearner):
    """Learn a linear system and its Kalman filter in closed form, by subspace identification.

    Parameters
    ----------
    rank : int or "auto"
        The dimension of the state. An oscillation takes two. "auto" keeps the dimensions that predict
        clearly better than chance.
    window : int or "auto"
        How many steps of past, and of future, are correlated. The filter's memory is not limited to it.
    stable : bool, default False
        Whether to force every mode to decay, so that long forecasts and samples stay bounded.
    n_components : int, default 30
        Wider data are reduced to this many principal components. The rest counts as white noise.

    Attributes
    ----------
    model_ : KalmanModel
        It has the matrices ``transition``, ``observation``, ``gain`` and ``noise``.
    rank_, window_ : int
        What was used. ``rank_`` is below ``rank`` if noiseless data have fewer dimensions.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> learner = ph.SpectralKalman().fit(ph.datasets.wing_flutter(10_000))
    >>> learner.rank_, learner.modes(sample_rate=100).frequency.round(1)
    (2, array([8.6]))
    """

    rank: int | str = "auto"
    _: KW_ONLY
    window: int | str = "auto"
    stable: bool = False
    n_components: int = 30

    @one_blas_thread()
    def _fit(self, sequences: list[Floats]) -> dict[str, Any]:
        rank, window = whole_number_or_auto(self.rank, "rank"), whole_number_or_auto(self.window, "window")
        if self.stable not in (True, False):
            raise InputError(f"stable is {self.stable!r}. Give True or False.")
        rows, lengths = np.concatenate(sequences), np.array([len(part) for part in sequences])
        components = windows.principal_components(rows, whole_number(self.n_components, "n_components"))
        rows = (rows - components.mean) @ components.weights
        window = window or choose_window(rows, lengths, rank or 1)
        check_window(lengths, rows.shape[1], window)
        if rank and rank > window * rows.shape[1]:
            raise InputError(
                Argument("rank"),
                f" is {rank}, but a window of {window} holds only {window * rows.shape[1]} independent "
                "numbers. Lower the rank or lengthen the window.",
            )
        moments = run_moments(rows, lengths, 2 * window)
        states = find_states(moments, rank)
        model = solve_system(moments, states, components, self.stable)
        return {"model_": model, "rank_": states.shape[1], "window_": window}


class Moments(NamedTuple):
    """The mean and covariance of ``n_runs`` runs of steps, each step of ``width`` numbers."""

    mean: Floats
    covariance: Floats
    n_runs: int
    width: int


def run_moments(rows: Floats, lengths: Indices, span: int) -> Moments:
    """Return the moments of all runs of ``span`` steps."""
    size, starts = span * rows.shape[1], windows.window_starts(lengths, span)
    check_memory(16 * size * (3 * size + _BATCH), f"Runs of {span:,} steps", "Lower window or n_components.")
    total, products = np.zeros(size), np.zeros((size, size))
    for first in range(0, len(starts), _BATCH):
        runs = windows.stacked(rows, starts[first : first + _BATCH], span)
        total += runs.sum(axis=0)
        products += runs.T @ runs
    mean = total / len(starts)
    return Moments(mean, products / len(starts) - np.outer(mean, mean), len(starts), rows.shape[1])


def check_window(lengths: Indices, width: int, window: int) -> None:
    """Refuse a window at which chance alone would correlate past and future perfectly."""
    needed = _RUNS_NEEDED * (window * width + 1)
    windows.check_runs(lengths, 2 * window, needed, "lower rank, window or n_components")


def choose_window(rows: Floats, lengths: Indices, rank: int) -> int:
    """Return twice the order of the autoregression that AIC prefers, as far as the data allow."""
    width = rows.shape[1]
    least = -(-rank // width)
    check_window(lengths, width, least)
    longest = least
    for window in range(least + 1, max(min(_LONGEST_WINDOW, _WIDEST_PAST // width), 2 * least) + 1):
        if windows.count_windows(lengths, 2 * window) >= max(
            _RUNS_WANTED * window * width, lengths.sum() / 3
        ):
            longest = window
    moments, costs = run_moments(rows, lengths, longest + 1), []
    for order in range(1, longest + 1):
        past = slice(-(order + 1) * width, -width)
        explained = moments.covariance[-width:, past] @ unit_free_whitener(moments.covariance[past, past])
        costs.append(_misfit(moments, explained, slice(-width, None)) + 2 * order * width**2)
    return min(longest, 2 * max(int(np.argmin(costs)) + 1, least))


def _misfit(moments: Moments, explained: Floats, present: slice) -> float:
    """Return minus twice the log-likelihood of the one-step errors, up to a constant."""
    error = (
        moments.covariance[present, present] - explained @ explained.T + _NOISE_FLOOR * np.eye(moments.width)
    )
    return moments.n_runs * float(np.linalg.slogdet(error)[1])


def find_states(moments: Moments, rank: int | None) -> Floats:
    """Return the map from the first half of a run to a whitened state. A rank of None is chosen here."""
    covariance, width, half = moments.covariance, moments.width, len(moments.mean) // 2
    past, future, present = slice(half), slice(half, None), slice(half, half + width)
    states = canonical_directions(
        covariance[past, past], covariance[future, past], covariance[future, future], rank or half
    )
    if states.shape[1] == 0:
        raise InputError("The past of X says nothing at all about its future. Give more data that vary.")
    if rank is None:  # The Hannan-Quinn criterion.
        explained, price = covariance[present, past] @ states, 4 * width * np.log(np.log(moments.n_runs))
        ranks = range(1, states.shape[1] + 1)
        costs = [_misfit(moments, explained[:, :k], present) + price * k for k in ranks]
        # A slow mode may say little about the next step, and much about the rest of the window.
        whitened = unit_free_whitener(covariance[future, future]).T @ covariance[future, past] @ states
        chance = _CLEAR_OF_CHANCE * np.sqrt(half / moments.n_runs)
        rank = max(ranks[np.argmin(costs)], int(np.sum(np.linalg.norm(whitened, axis=0) > chance)))
    return states[:, :rank]


def solve_system(
    moments: Moments, states: Floats, components: windows.Components, stable: bool
) -> KalmanModel:
    """Regress the next state and the observation on the state, and find the gain that the errors imply."""
    (half, rank), width = states.shape, moments.width
    now, after, seen = (np.zeros((size, 2 * half)) for size in (rank, rank, width))
    now[:, :half] = after[:, width : half + width] = states.T
    seen[:, half : half + width] = np.eye(width)
    transition, observation = (part @ moments.covariance @ now.T for part in (after, seen))
    if stable:
        transition = _stabilised(transition)
    errors = np.vstack([after - transition @ now, seen - observation @ now])
    joint = errors @ moments.covariance @ errors.T
    joint[rank:, rank:] += _unseen_noise(seen @ moments.covariance @ seen.T, components.variances)
    variances, directions = np.linalg.eigh(joint)
    joint = (directions * np.maximum(variances, _NOISE_FLOOR)) @ directions.T
    joint = (joint + joint.T) / 2
    moved, shared, sensed = joint[:rank, :rank], joint[:rank, rank:], joint[rank:, rank:]
    try:
        state_covariance = linalg.solve_discrete_are(
            transition.T, observation.T, moved, sensed, s=shared, balanced=False
        )
    except ValueError:
        raise InputError(
            f"No Kalman filter of rank {rank} fits X: a mode that does not decay cannot be observed. "
            "Lower the rank, remove trends from X, or set stable=True."
        ) from None
    noise = observation @ state_covariance @ observation.T + sensed
    gain = np.linalg.solve(noise, (transition @ state_covariance @ observation.T + shared).T).T

    axes, spread = components.axes, components.spread
    outside = (components.left_over + _NOISE_FLOOR) * (np.eye(len(axes)) - axes @ axes.T)
    full_noise = (axes @ noise @ axes.T + outside) * spread * spread[:, None]
    back = axes * spread[:, None]
    return KalmanModel(
        transition,
        back @ observation,
        gain @ components.weights.T,
        (full_noise + full_noise.T) / 2,
        components.mean + back @ seen @ moments.mean,
        (after - now) @ moments.mean,
    )


def _unseen_noise(present: Floats, overall: Floats) -> Floats:
    """Return the covariance of what varies only at the ends of sequences, where no run has its middle."""
    variances, directions = np.linalg.eigh(present)
    still = directions[:, variances < _NOISE_FLOOR]
    return still @ (still.T * overall @ still) @ still.T


def _stabilised(transition: Floats) -> Floats:
    """Pull eigenvalues inside the unit circle, keeping their angles and all the others."""
    triangle, basis = linalg.schur(transition)
    first = 0
    while first < len(triangle):
        size = 2 if first + 1 < len(triangle) and triangle[first + 1, first] else 1
        block = triangle[first : first + size, first : first + size]
        block /= max(1.0, abs(np.linalg.det(block)) ** (1 / size) / _LARGEST_STABLE)
        first += size
    return basis @ triangle @ basis.T
