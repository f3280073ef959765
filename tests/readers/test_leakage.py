"""An event's own cells must never help to predict that event."""

import numpy as np
import pandas as pd
import pytest

import psrf_hmm as ph
from psrf_hmm.state import Inputs, LastSymbols

LENGTH = 8


@pytest.fixture(scope="module")
def events():
    """Activities that are drawn independently, with a column that copies each and one that numbers it."""
    rng = np.random.default_rng(0)
    codes, rows = rng.integers(3, size=400 * LENGTH), np.arange(400 * LENGTH)
    activity = np.array(list("abc"))[codes]
    return pd.DataFrame(
        {
            "case": rows // LENGTH,
            "activity": activity,
            "time": 100 * rows + 30 * codes,
            "copy": activity,
            "code": codes,
        }
    )


def read(events, columns=("copy", "code", "time")):
    shuffled = events.sample(frac=1, random_state=0).sort_values("case", kind="stable")
    return ph.read_sequences(shuffled, input_columns=columns)


def test_a_copy_of_the_activity_says_just_what_the_previous_symbol_does(events):
    log = read(events, ["copy"])
    from_copy, from_symbol = (
        ph.FOnly(f).fit(log[:300]).surprise(log[300:]) for f in (Inputs(), LastSymbols(1))
    )
    np.testing.assert_allclose(from_copy, from_symbol)


@pytest.mark.parametrize(
    "learner", [ph.FOnly(Inputs()), ph.PSRF(), ph.PSRF(refine=True)], ids=["f-only", "PSR-f", "refined"]
)
def test_no_learner_beats_chance_with_a_copy(events, learner):
    log = read(events)
    assert learner.fit(log[:300]).log_loss(log[300:]) > np.log(3) - 0.02
    # The learner would have found the copy, had it stood beside its own event.
    leaky = read(events.assign(copy=np.roll(events["copy"], -1)))
    assert learner.fit(leaky[:300]).log_loss(leaky[300:]) < np.log(3) / 2


@pytest.mark.parametrize("step", [0, 3, LENGTH - 2])
def test_the_cells_of_an_event_change_only_later_predictions(events, step):
    telling = events.assign(copy=np.roll(events["copy"], -1))
    model = ph.FOnly(Inputs()).fit(read(telling))
    changed = telling.copy()
    rows = changed.index % LENGTH == step
    changed.loc[rows, "copy"] = changed.loc[rows, "copy"].map({"a": "b", "b": "c", "c": "a"})
    changed.loc[rows, ["code", "time"]] += 9
    before, after = (model.surprise(read(each)).reshape(-1, LENGTH) for each in (telling, changed))
    np.testing.assert_array_equal(after[:, : step + 1], before[:, : step + 1])
    assert (after[:, step + 1] > before[:, step + 1] + 1).all()
