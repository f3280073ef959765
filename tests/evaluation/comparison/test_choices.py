import numpy as np
import pandas as pd

import psrf_hmm as ph

RNG = np.random.default_rng(0)
SIDES = RNG.integers(2, size=300)
ROWS = [RNG.choice(2, 3, p=[0.9, 0.1] if side else [0.1, 0.9]).tolist() for side in SIDES]
DATA = ph.as_sequences(ROWS, attributes=pd.DataFrame({"side": SIDES, "noise": RNG.normal(size=300)}))


def test_the_table_says_what_was_chosen_and_what_went_unused():
    learners = {
        "plain": ph.PSR(2),
        "bigram": ph.NGram(2),
        "constant": ph.PSRF(ph.state.Constant()),
        "side": ph.PSRF(ph.state.Inputs(["side"])),
    }
    result = ph.compare(learners, DATA)
    chosen = result.table["chosen"]
    assert chosen["plain"].startswith("rank 2; histories of ")
    assert chosen["bigram"] == "order 2; the inputs went unused"
    assert chosen["constant"].endswith("f went unused; the inputs went unused")
    assert chosen["side"].endswith("in the state; the inputs 'noise' went unused")
    assert "bigram: order 2; the inputs went unused." in str(result)


def test_a_model_that_chose_nothing_has_no_note(endless_hmm):
    assert ph.compare([endless_hmm], [[0, 1], [2]], [[1, 2]]).table["chosen"].isna().all()


def test_boosting_gets_the_f_of_each_learner():
    side, noise = ph.state.Inputs(["side"]), ph.state.Inputs(["noise"])
    learners = {"a": ph.PSRF(side), "again": ph.PSRF(side, rank=2), "b": ph.PSRF(noise)}
    losses = ph.compare(learners, DATA, boosting=True).table["log_loss"]
    assert set(losses.index) == {*learners, "boosting on the f of a", "boosting on the f of b"}
    assert losses["boosting on the f of a"] < 0.45 < 0.6 < losses["boosting on the f of b"]
    assert list(ph.compare([ph.NGram(1)], DATA, boosting=True).table.index) == ["boosting", "NGram"]
