"""Small generated files with the names and columns of those that the manual's worked examples read."""

from pathlib import Path

import numpy as np
import pandas as pd

import psrf_hmm as ph

N_CASES = 60
TRIAGE = ["ER Registration", "ER Triage", "ER Sepsis Triage"]
LABORATORY = ["Leucocytes", "CRP", "LacticAcid"]
SIGNS = ["InfectionSuspected", "Infusion", "DisfuncOrg", "Hypotensie", "Oligurie"]


def write_event_log(path: Path) -> None:
    """Write hospital stays, in which low blood pressure makes intensive care likelier."""
    rng, rows = np.random.default_rng(0), []
    for case in range(N_CASES):
        attributes = {"Age": rng.integers(20, 90)} | {sign: rng.random() < 0.4 for sign in SIGNS}
        is_grave = rng.random() < (0.7 if attributes["Hypotensie"] else 0.1)
        admission = "Admission IC" if is_grave else "Admission NC"
        time = pd.Timestamp("2014-01-01") + pd.Timedelta(days=case)
        leaving = ["Release A"] if case % 4 else ["Release A", "Return ER"]
        for activity in [*TRIAGE, *rng.permutation(LABORATORY), admission, *leaving]:
            time += pd.Timedelta(minutes=rng.integers(1, 90))
            result = {activity: round(rng.gamma(2, 5), 1)} if activity in LABORATORY else {}
            row = {"Case ID": f"C{case}", "Activity": activity, "Complete Timestamp": time}
            rows.append(row | result | (attributes if activity == TRIAGE[0] else {}))
    pd.DataFrame(rows).to_csv(path, index=False)


def write_genome(path: Path) -> None:
    """Write 4,000 bases, in stretches that are rich in G and C or in A and T."""
    bases = [[0.2, 0.3, 0.3, 0.2], [0.35, 0.15, 0.15, 0.35]]
    truth = ph.HMM([1, 0], [[0.998, 0.002], [0.002, 0.998]], bases, "ACGT")
    path.write_text(f">generated\n{''.join(truth.sample(1, length=4000, random_state=0)[0])}\n")


def write_response_times(path: Path) -> None:
    """Write three series that switch between fast guesses and slow, accurate answers."""
    channels = [
        {"kind": "gaussian", "means": [[5.5], [6.4]], "covariances": [[0.04], [0.06]]},
        {"kind": "categorical", "probabilities": [[0.5, 0.5], [0.9, 0.1]], "labels": ["cor", "inc"]},
    ]
    truth = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], channels, columns=["rt", "corr"])
    rows = truth.sample(180, random_state=0)
    pay_off = np.where(rows["rt"] > 6, 0.6, 0.2)
    rows.assign(series=np.repeat([1, 2, 3], 60), Pacc=pay_off).to_csv(path, index=False)
