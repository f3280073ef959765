"""Whether risks from a model with inputs are as well calibrated as those from the same learner without them.

Each sepsis case is cut after five events, and ``chance_of`` gives its risk of each outcome in the next 25.
Every fifth case is held out, in five folds, so each case is predicted once. Both models have the attributes.
The targets are a mean risk within 0.04 of that without inputs, and a Brier score that is no worse.
The whole run takes about half an hour. ``--samples 200`` counts outcomes among draws of ``sample`` instead,
which is several times quicker, and adds about 0.001 to both Brier scores.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import psrf_hmm as ph
from common import find_data, make_parser, mean_and_interval, positive, print_machine, print_table
from inputs import DATA_SETS

ATTRIBUTES = ["Age", "InfectionSuspected", "Infusion", "DisfuncOrg", "Hypotensie", "Oligurie"]
INPUTS = ["Complete Timestamp", "Leucocytes", "CRP", "LacticAcid"]
OUTCOMES = ["Admission NC", "Admission IC", "Return ER"]
LEARNERS = {"PSR-f": {}, "PSR-f-refined": {"refine": True}}
N_SEEN, N_FOLDS, QUICK_CASES = 5, 5, 30


def risks(model: ph.SequenceModel, cases: ph.Sequences, within: int, n: int | None) -> list[list[float]]:
    """Return each case's risk of each outcome, from its first events and what was known by then."""
    inputs, attributes = cases.inputs, cases.attributes
    rows = []
    for i, case in enumerate(cases):
        known = {"inputs": inputs and inputs[i][: N_SEEN + 1], "attributes": attributes.iloc[i]}
        if n is None:
            rows.append([model.chance_of(each, case[:N_SEEN], within=within, **known) for each in OUTCOMES])
        else:
            drawn = list(model.sample(n, N_SEEN + within, case[:N_SEEN], i, **known))
            rows.append([sum(each in stay[N_SEEN:] for stay in drawn) / n for each in OUTCOMES])
    return rows


def out_of_fold(learner: ph.PSRF, log: ph.Sequences, asked: np.ndarray, ask: Callable) -> pd.DataFrame:
    """Return the risks of the ``asked`` cases, each from a model that was fitted to the other folds."""
    folds, table = np.arange(len(log)) % N_FOLDS, pd.DataFrame(index=asked, columns=OUTCOMES, dtype=float)
    for fold in np.unique(folds[asked]):
        held_out = asked[folds[asked] == fold]
        table.loc[held_out] = ask(learner.fit(log[folds != fold]), log[held_out])
    return table


def describe(happened: pd.Series, blind: pd.Series, informed: pd.Series) -> list[str]:
    """Format the share that happened, and then each measure without inputs and with them."""
    errors = [(risk - happened) ** 2 for risk in (blind, informed)]
    can_rank = happened.nunique() > 1
    return [
        *(f"{values.mean():.3f}" for values in (happened, blind, informed)),
        *(f"{values.mean():.4f}" for values in errors),
        mean_and_interval(errors[1] - errors[0]),
        f"{roc_auc_score(happened, informed):.2f}" if can_rank else "",
    ]


def main() -> None:
    parser = make_parser(__doc__, LEARNERS, data=True)
    parser.add_argument("--within", type=positive, default=25, help="how many events ahead to look")
    parser.add_argument("--samples", type=positive, help="draw so many futures in place of chance_of")
    options = parser.parse_args()
    print_machine(options)
    file, _, source = DATA_SETS["sepsis"]
    if (path := find_data(options.data, file, source)) is None:
        return
    logs = [
        ph.read_sequences(path, attribute_columns=ATTRIBUTES, **more)[
            : QUICK_CASES if options.quick else None
        ]
        for more in ({}, {"input_columns": INPUTS})
    ]
    asked, within = np.flatnonzero(logs[0].lengths >= N_SEEN), options.within
    if options.quick:
        asked, within = asked[asked % N_FOLDS == 0], 2
    futures = [case[N_SEEN : N_SEEN + within] for case in logs[0][asked]]
    happened = pd.DataFrame({each: [each in future for future in futures] for each in OUTCOMES}, asked)
    ask = partial(risks, within=within, n=options.samples)
    for name in options.learners:
        learner = ph.PSRF(**LEARNERS[name], terminates=True, random_state=options.seed)
        tables = [happened.astype(float), *(out_of_fold(learner, log, asked, ask) for log in logs)]
        print_table(
            f"{name}: {len(asked):,} cases, {within} events ahead. A change has its 95% interval.",
            ["outcome", "happened", "mean risk", "with inputs", "Brier", "with inputs", "change", "AUC"],
            [[each, *describe(*(table[each] for table in tables))] for each in OUTCOMES],
        )


if __name__ == "__main__":
    main()
