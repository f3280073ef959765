"""How fast risks are, and whether those from a model with inputs are as well calibrated as those without.

Each sepsis case is cut after five events, and ``chance_of_each`` gives its risk of each outcome in the next
25. Every fifth case is held out, in five folds, so each case is predicted once. Both models have the
attributes. The targets are a mean risk within 0.04 of that without inputs, a Brier score that is no worse,
and at most 3 ms for each risk.
"""

import time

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


def beginnings(cases: ph.Sequences) -> ph.Sequences:
    """Return each case's first events, and what was known by then."""
    inputs = cases.inputs and [table[: N_SEEN + 1] for table in cases.inputs]
    return ph.as_sequences([case[:N_SEEN] for case in cases], inputs=inputs, attributes=cases.attributes)


def out_of_fold(learner: ph.PSRF, log: ph.Sequences, asked: np.ndarray, within: int) -> pd.DataFrame:
    """Return the risks of the ``asked`` cases, each from a model that was fitted to the other folds."""
    folds, table = np.arange(len(log)) % N_FOLDS, pd.DataFrame(index=asked, columns=OUTCOMES, dtype=float)
    seconds, gaps = 0.0, []
    for fold in np.unique(folds[asked]):
        held_out = asked[folds[asked] == fold]
        model, cases = learner.fit(log[folds != fold]), beginnings(log[held_out])
        for outcome in OUTCOMES:
            alone = model.chance_of(outcome, cases[:1], within=within)  # This also loads the kernels.
            began = time.process_time()
            table.loc[held_out, outcome] = risks = model.chance_of_each(outcome, cases, within=within)
            seconds += time.process_time() - began
            gaps.append(abs(risks[0] - alone))
    kind = "Without" if log.inputs is None else "With"
    print(
        f"{kind} inputs, a risk took {1e3 * seconds / table.size:.2f} ms. "
        f"Of {len(gaps)} that were checked, the furthest from chance_of was {max(gaps):.3f} away."
    )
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
    for name in options.learners:
        learner = ph.PSRF(**LEARNERS[name], terminates=True, random_state=options.seed)
        tables = [happened.astype(float), *(out_of_fold(learner, log, asked, within) for log in logs)]
        print_table(
            f"{name}: {len(asked):,} cases, {within} events ahead. A change has its 95% interval.",
            ["outcome", "happened", "mean risk", "with inputs", "Brier", "with inputs", "change", "AUC"],
            [[each, *describe(*(table[each] for table in tables))] for each in OUTCOMES],
        )


if __name__ == "__main__":
    main()
