"""Inputs that stop at the last symbol say which symbol comes, and must not say whether one does."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import psrf_hmm as ph
from psrf_hmm.sequences.attaching import ends_show
from psrf_hmm.state import Inputs

LEARNERS = {
    "closed form": lambda X: ph.PSRF(terminates=True).fit(X),
    "refined": lambda X: ph.PSRF(refine=True, terminates=True).fit(X),
    "f alone": lambda X: ph.FOnly(Inputs(), terminates=True).fit(X),
    "in chunks": lambda X: (
        ph.PSRF(Inputs(), history_length=1, test_length=1, terminates=True)
        .partial_fit(X[:300])
        .partial_fit(X[300:])
    ),
}


def cases(n, seed):
    """Each event is the end with probability 0.2. ``x`` sets the odds of the symbol in its own row."""
    rng = np.random.default_rng(seed)
    lengths = rng.geometric(0.2, n) - 1
    x = rng.normal(size=lengths.sum())
    times = pd.to_datetime(rng.integers(1, 10**4, len(x)).cumsum(), unit="s")
    symbols = (rng.random(len(x)) < expit(3 * x)).astype(int)
    return ph.as_sequences(symbols, lengths, inputs={"x": x, "at": times})


TEST = cases(200, 1)


@pytest.fixture(scope="module", params=list(LEARNERS))
def model(request):
    return LEARNERS[request.param](cases(600, 0))


def test_the_end_is_not_foreseen_and_the_inputs_still_tell_the_symbol(model):
    chances, events = model.predict_each(TEST), TEST.events()
    for is_end in (True, False):
        assert chances[(events == 2) == is_end, 2].mean() == pytest.approx(0.2, abs=0.03)
    of_symbols = chances[events < 2, TEST.codes] / chances[events < 2, :2].sum(axis=1)
    assert -np.log(of_symbols).mean() < 0.46  # The truth is about 0.37, and guessing 0.69.
    case = TEST[[int(np.argmax(TEST.lengths == 3))]]
    np.testing.assert_allclose(model.predict_next(case), [0.4, 0.4, 0.2], atol=0.07)
    if hasattr(model.model_.informed.informed, "raw_weights"):
        np.testing.assert_allclose(model.model_.raw_weights(case), [0.4, 0.4, 0.2], atol=0.07)
    assert model.chance_of(ph.END, case, within=3) == pytest.approx(1 - 0.8**3, abs=0.07)


def test_every_way_of_predicting_agrees(model, tmp_path):
    model.save(tmp_path / "model")
    loaded, table = ph.load(tmp_path / "model"), TEST.inputs[TEST.lengths.argmax()][:4]
    case = ph.as_sequences([[0, None, 1]], inputs=[table])
    np.testing.assert_allclose(model.log_prob(case), loaded.log_prob(case))
    stream, total = loaded.filter(inputs=table.iloc[0]), 0.0
    for step, label in enumerate(case[0], 1):
        chances = stream.predict_next()
        total += np.log(chances[:2].sum() if label is None else chances[label])
        stream.update(label, table.iloc[step])
    expected = model.predict_next(case)
    np.testing.assert_allclose(model.log_prob(case), total + np.log(expected[2]))
    np.testing.assert_allclose(stream.predict_next(), expected)
    assert model.chance_of(1, case, within=1) == pytest.approx(expected[1])
    drawn = model.sample(500, 1, random_state=0, inputs=table[:1])
    assert np.mean(drawn.lengths == 0) == pytest.approx(0.2, abs=0.07)
    assert "Parts of f" in str(model.summary())


@pytest.mark.parametrize(
    ("columns", "share", "shows"), [([0, 1], 1, True), ([0], 1, True), ([0, 1], 0.3, True), ([], 0, False)]
)
def test_ends_show_through_one_column_or_some_sequences(columns, share, shows):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((200, 4, 2)) < 0.3, np.nan, 1.0)
    rows[: int(200 * share), -1, columns] = np.nan
    data = ph.as_sequences(np.zeros((200, 3), int), inputs=rows)
    assert ends_show(data._inputs, data.lengths) is shows
