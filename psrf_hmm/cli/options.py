"""The arguments and flags that several commands share, so that each is spelled and explained once."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from psrf_hmm.cli.learners import LEARNERS, VECTOR_LEARNERS

LEARNER_NAMES = f"{', '.join(LEARNERS)}; for vectors, {', '.join(VECTOR_LEARNERS)}"

File = Annotated[Path, Argument(metavar="FILE", help="A file of sequences.")]
Model = Annotated[
    Path, Argument(metavar="MODEL", help="A model file, a .pomdp file, pomegranate 0.x JSON, or a pickle.")
]
Output = Annotated[Path, Option("--output", "-o", metavar="PATH", help="Where to save the model.")]
TextOutput = Annotated[Path | None, Option("--output", "-o", metavar="PATH", help="Write to this file.")]
TrustPickle = Annotated[
    bool, Option("--trust-pickle", help="Open a pickle or joblib file, which can run any code.")
]

Terminates = Annotated[
    bool | None,
    Option(
        "--terminates/--no-terminates", help="Whether each sequence is whole, so that its end counts too."
    ),
]

F = Annotated[
    str | None,
    Option("--f", metavar="F", help="auto, 'LastSymbols(2) * Inputs + Counts', or module:function."),
]
Rank = Annotated[int | None, Option(min=1, metavar="N", help="State size of a PSR or PSR-f. [default: auto]")]
States = Annotated[
    int | None, Option(min=1, metavar="N", help="Hidden states for EM. [default: auto; 10 for the peers]")
]
Restarts = Annotated[
    int | None, Option(min=1, metavar="N", help="Starts for EM. [default: 4; 3 for the peers]")
]
Emissions = Annotated[
    str | None,
    Option(
        metavar="KINDS",
        help="Reads a step a row: gaussian, poisson, bernoulli, categorical, or COLUMN=KIND,...",
    ),
]
CovarianceType = Annotated[
    str | None, Option(metavar="NAME", help="spherical, diag, full or tied, for Gaussians. [default: diag]")
]
Prefix = Annotated[str, Option(metavar="SYMBOLS", help="The symbols so far, as 'home cart' or ACGT.")]
PrefixActions = Annotated[
    str, Option(metavar="ACTIONS", help="The action taken before each symbol of --prefix.")
]
Actions = Annotated[
    str, Option("--actions", metavar="ACTIONS", help="For a model with actions: one for each coming step.")
]
Worst = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="List the N sequences of highest log-loss per event, and the event at fault."
    ),
]
Seed = Annotated[int, Option(min=0, metavar="N", help="The seed of every random choice.")]
Jobs = Annotated[int, Option(min=1, metavar="N", help="Cores that a learner may use.")]

Json = Annotated[bool, Option("--json", help="Print JSON, unrounded.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV, unrounded.")]
