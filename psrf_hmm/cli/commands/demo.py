"""``psrf-hmm demo``: the three uses of the library, on a generated hmmlearn model."""

from typing import Any

import typer

import psrf_hmm as ph

_STATES, _SYMBOLS = 10, 20
_SEQUENCES, _LENGTH = 1000, 5
_CHECKED_STEPS = 10_000


def demo() -> None:
    """Load an hmmlearn model, compare learners, convert to PSR-f."""
    from psrf_hmm.adapters.hmmlearn.example import example_hmmlearn_model
    from psrf_hmm.evaluation.comparison.progress import working_on

    _heading("1. Load an hmmlearn model as the ground truth")
    with working_on("Loading (the first run also compiles kernels)"):
        truth = ph.from_hmmlearn(example_hmmlearn_model(_STATES, _SYMBOLS))
        rank = ph.HankelOracle(truth).rank()
        train = truth.sample(_SEQUENCES, length=_LENGTH, random_state=0)
        test = truth.sample(_SEQUENCES, length=_LENGTH, random_state=1)
    typer.echo(
        f"A CategoricalHMM with {truth.n_states} states and {len(truth.alphabet_)} symbols. "
        f"Its exact Hankel matrix has rank {rank}.\n"
    )

    _heading("2. Compare the closed form, its refinement and EM")
    typer.echo(
        f"Each learns from {_SEQUENCES:,} sequences of {_LENGTH} symbols.\n"
        "PSR and PSR-f are closed forms. PSR-f is given f, the true probabilities of three short futures.\n"
        "PSR-refined is PSR(refine=True), which mixes in an HMM and an n-gram.\n"
        "Baum-Welch, which is our EM, and hmmlearn are told the number of states, and get one start each.\n"
    )
    f = ph.state.Predictions(truth, ph.datasets.independent_tests(truth, 3))
    learners = {
        "PSR": ph.PSR(),
        "PSR-f": ph.PSRF(f),
        "PSR-refined": ph.PSR(refine=True),
        "Baum-Welch": ph.BaumWelch(_STATES, n_restarts=1),
        "hmmlearn": ph.HmmlearnEM(_STATES, n_restarts=1),
    }
    result = ph.compare(learners, train, test, truth=truth)
    typer.echo(f"{result}\n\n{_verdict(result.table)}\n")

    _heading("3. Convert the HMM to a PSR-f, exactly")
    with working_on("Converting"):
        converted = ph.to_psrf(truth, f)
        stream = truth.sample(1, length=_CHECKED_STEPS, random_state=2)
        difference = abs(converted.surprise(stream) - truth.surprise(stream)).max()
    typer.echo(
        f"Its state has {converted.rank_} entries, of which f supplies {converted.n_relevant_}.\n"
        f"Over {_CHECKED_STEPS:,} steps, no log-probability is off by more than {difference:.1e}."
    )


def _verdict(table: Any) -> str:
    """Say in words what the table shows."""
    best, *close = table.index[table["gap"] <= 2 * table["gap_se"]]
    tie = f", though its lead over {' and '.join(close)} may be chance" if close else ""
    return f"{best} predicts best{tie}. {table['fit_seconds'].idxmin()} was the quickest to fit."


def _heading(text: str) -> None:
    typer.secho(text, bold=True)
