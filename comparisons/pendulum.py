"""KernelPSR and SpectralKalman, with 10 dimensions each, forecast a video of a pendulum one swing ahead.

KernelPSR has 800 random features. SpectralKalman gets the window and components that do best on the last
fifth of the training frames. Errors are against the noisy frames, whose noise adds 0.0025 to every error.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import psrf_hmm as ph
from common import print_table
from vector_trials import make_parser, print_setting, squared_error, timed_fit

RANK, SWING, SIDE = 10, 20, 24
SHOWN = range(2, 41, 4)


def best_kalman(train: np.ndarray, quick: bool) -> ph.SpectralKalman:
    """Return the unfitted learner whose settings forecast held-out training frames best."""
    early, late = np.split(train, [len(train) * 4 // 5])
    grid = itertools.product([2] if quick else [2, 3, 5, 10, 20], [5] if quick else [5, 8, 30])
    learners = [ph.SpectralKalman(RANK, window=window, n_components=width) for window, width in grid]
    return min(learners, key=lambda learner: squared_error(learner.fit(early), late, SWING))


def draw(models: dict[str, ph.VectorModel], test: np.ndarray, path: Path) -> None:
    """Show what follows the middle of the test video, above each model's forecast of it."""
    history, future = np.array_split(test, 2)
    films = {"video": future} | {name: model.forecast(history, SHOWN[-1]) for name, model in models.items()}
    figure = Figure(figsize=(9, 3), layout="constrained")
    grid = figure.subplots(len(films), len(SHOWN), subplot_kw={"xticks": [], "yticks": []})
    for row, (name, film) in zip(grid, films.items(), strict=True):
        row[0].set_ylabel(name, fontsize=8)
        for axes, step in zip(row, SHOWN, strict=True):
            axes.imshow(
                film[step - 1].reshape(SIDE, SIDE), cmap="gray", vmin=0, vmax=1, interpolation="nearest"
            )
    for axes, step in zip(grid[0], SHOWN, strict=True):
        axes.set_title(f"+{step}", fontsize=8)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = make_parser(__doc__, trials=3)
    parser.add_argument(
        "--picture",
        type=Path,
        help="where to draw the first trial's frames (default: pendulum.png in a new temporary folder)",
    )
    options = parser.parse_args()
    if options.picture and not options.picture.parent.is_dir():
        parser.error(f"{options.picture.parent} is not a folder")
    picture = options.picture or Path(tempfile.mkdtemp()) / "pendulum.png"
    n_train, n_test = (1000, 300) if options.quick else (20_000, 10_000)
    rows = []
    for seed in print_setting(options):
        train, test = np.split(ph.datasets.pendulum_video(n_train + n_test, random_state=seed), [n_train])
        kernel = ph.KernelPSR(RANK, n_random_features=50 if options.quick else 800)
        models = {"SpectralKalman": best_kalman(train, options.quick), "KernelPSR": kernel}
        seconds = [f"{timed_fit(model, train)[1]:.1f}" for model in models.values()]
        linear, nonlinear = (squared_error(model, test, SWING) for model in models.values())
        if not rows:
            draw(models, test, picture)
        rows.append([str(seed), f"{linear:.5f}", f"{nonlinear:.5f}", f"{nonlinear / linear:.3f}", *seconds])
    print_table(
        f"Squared error {SWING} frames ahead, after training on {n_train:,}. Target: a ratio of at most 0.7",
        ["video", "SpectralKalman", "KernelPSR", "ratio", "Kalman's fit (CPU s)", "KernelPSR's"],
        rows,
    )
    print(f"The frames are in {picture}.")


if __name__ == "__main__":
    main()
