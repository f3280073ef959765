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


def write_returns(path: Path) -> None:
    """Write daily returns in three regimes of volatility, with heavy tails."""
    kind = {
        "kind": "student_t",
        "locations": [-0.01, 0, 0.004],
        "scales": [0.04, 0.012, 0.003],
        "degrees": [8] * 3,
    }
    truth = ph.VectorHMM([0, 0, 1], 0.01 + 0.97 * np.eye(3), kind)
    days = pd.bdate_range("2000-01-03", periods=600, name="date")
    pd.DataFrame(truth.sample(len(days), random_state=0), days, ["logreturn"]).to_csv(path)


def write_tracks(path: Path) -> None:
    """Write four tracks that switch between short steps back and forth, and long ones ahead."""
    steps = {"kind": "gamma", "nonzero_means": [0.4, 3], "shapes": [1, 2]}
    turns = {"kind": "von_mises", "directions": [3, 0], "concentrations": [0.6, 1]}
    truth = ph.VectorHMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [steps, turns])
    rows = pd.DataFrame(truth.sample(400, random_state=0), columns=["step", "angle"])
    water = np.random.default_rng(0).normal(size=len(rows))
    rows.assign(ID=np.repeat(list("abcd"), 100), water=water).to_csv(path, index=False)
