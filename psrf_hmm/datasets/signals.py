"""Noisy recordings of two physical systems, as sequences of vectors."""

import numpy as np

from psrf_hmm.arrays import Floats, Seed, generator
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.parameters import as_numbers

_FLUTTER_HERTZ, _SAMPLE_HERTZ, _DAMPING = 8.6, 100.0, 0.02
_SENSOR_GAINS = np.array([1.0, 0.7, 0.5]) * np.exp(1j * np.array([0.0, 0.6, 2.5]))
_SENSOR_NOISE = 0.2

_SWING_FRAMES, _SPEED_SPREAD, _SPEED_MEMORY = 20, 0.1, 100
_SIDE, _REACH, _BOB_WIDTH, _PIXEL_NOISE = 24, 0.8, 0.1, 0.05


def wing_flutter(n_steps: int = 100, *, pulse: float = 0.0, random_state: Seed = 0) -> Floats:
    """Record three sensors at 100 Hz on a wing with a mode of 8.6 Hz and 2% damping, shaken by turbulence.

    The sensors' signals have standard deviations 1, 0.7 and 0.5, and each has white noise of 0.2.

    Parameters
    ----------
    n_steps : int
    pulse : float
        The size of a kick at the start, as in a flight test, in units of the usual amplitude.
    random_state : int, Generator, RandomState or None

    Returns
    -------
    array, shape (n_steps, 3)

    Examples
    --------
    >>> wing_flutter(100).shape
    (100, 3)
    """
    n_steps, rng = whole_number(n_steps, "n_steps"), generator(random_state)
    check_memory(128 * n_steps, f"{n_steps:,} steps", "Ask for fewer.")
    pole = np.exp(2 * np.pi * _FLUTTER_HERTZ / _SAMPLE_HERTZ * (-_DAMPING + 1j * np.sqrt(1 - _DAMPING**2)))
    mode = rng.normal(size=(n_steps, 2)) @ np.array([1, 1j])
    mode[0] += as_numbers(pulse, "pulse", ()) * np.sqrt(2)
    for step in range(1, n_steps):
        mode[step] = pole * mode[step - 1] + np.sqrt(1 - abs(pole) ** 2) * mode[step]
    return np.outer(mode, _SENSOR_GAINS).real + _SENSOR_NOISE * rng.normal(size=(n_steps, 3))


def pendulum_video(n_frames: int = 1000, *, random_state: Seed = 0) -> Floats:
    """Render a pendulum whose speed drifts at random. A swing, there and back, takes about 20 frames.

    The speed varies by 10% and forgets itself over 100 frames. Brightness runs from 0 to 1, with noise
    of 0.05 in every pixel.

    Returns
    -------
    array, shape (n_frames, 576)
        Each row is a picture of 24 by 24 pixels.

    Examples
    --------
    >>> pendulum_video(5).reshape(-1, 24, 24).shape
    (5, 24, 24)
    """
    n_frames, rng = whole_number(n_frames, "n_frames"), generator(random_state)
    check_memory(64 * n_frames * _SIDE**2, f"{n_frames:,} frames", "Ask for fewer.")
    drift, kept = rng.normal(size=n_frames), np.exp(-1 / _SPEED_MEMORY)
    for frame in range(1, n_frames):
        drift[frame] = kept * drift[frame - 1] + np.sqrt(1 - kept**2) * drift[frame]
    turns = rng.random() + np.cumsum(1 + _SPEED_SPREAD * drift) / _SWING_FRAMES
    angle = 0.55 * np.sin(2 * np.pi * turns)[:, None]
    down, across = (np.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5) / _SIDE - [[0.0], [0.5]]
    along = down * np.cos(angle) + across * np.sin(angle)
    aside = across * np.cos(angle) - down * np.sin(angle)
    bob = np.exp(-((along - _REACH) ** 2 + aside**2) / _BOB_WIDTH**2)
    rod = 0.5 * np.exp(-((aside * _SIDE) ** 2)) * (along < _REACH)
    return np.maximum(bob, rod) + _PIXEL_NOISE * rng.normal(size=bob.shape)
