"""Troubles that users of hmmlearn and pomegranate have reported, and daily use, on every kind of model.

These cases are checked beside their code:

- scores per sequence, gaps, ends, two steps ahead and filtered states: models/test_hmm.py
- the number of states: hankel/test_oracle.py
- local optima, fits that cannot be scored, and spare states: adapters/test_em.py, learning/test_baum_welch.py
- counts mistaken for symbols: adapters/test_hmmlearn_in.py
- files of pomegranate 0.x: adapters/test_legacy_json.py
"""

from itertools import product

import numpy as np
import pytest
from sklearn.base import clone

import psrf_hmm as ph

LAST = ph.state.LastSymbols(1)
LEARNERS = [
    ph.PSR(),
    ph.PSR(method="svd"),
    ph.PSR(refine=True),
    ph.PSRF(LAST),
    ph.PSRF(LAST, refine=True),
    ph.FOnly(LAST),
    ph.NGram(),
    ph.BaumWelch(2),
    ph.HmmlearnEM(2, n_restarts=1, max_iter=5),
]
every_learner = pytest.mark.parametrize("learner", LEARNERS, ids=repr)


def test_the_next_symbol(endless_hmm):
    assert endless_hmm.predict_next([0]) == pytest.approx([0.356471, 0.364118, 0.279412], abs=1e-6)


def test_smoothed_hidden_states(endless_hmm):
    assert endless_hmm.posteriors([0, 1, 2])[:, 0] == pytest.approx([0.860349, 0.543641, 0.170474], abs=1e-6)


def test_learning_with_no_iteration(endless_hmm):
    learner = ph.PSR(2).fit_oracle(ph.HankelOracle(endless_hmm))
    assert np.exp(learner.score([0, 1, 2, 2])) == pytest.approx(0.018341, abs=5e-7)


@every_learner
def test_a_symbol_first_met_in_testing(learner):
    fitted = clone(learner).set_params(alphabet=[0, 1, 2]).fit([0, 1, 0, 1])
    assert np.isfinite(fitted.score([2]))
    with pytest.raises(ph.UnknownSymbolError, match="7"):
        fitted.score([7])


@every_learner
def test_labels_do_not_matter(learner):
    predictions = []
    for a, b, c in [(0, 1, 2), (900, 17, 40), ("home", "cart", "pay")]:
        # Random starts are drawn column by column, so the columns are given in one order.
        chances = dict(clone(learner).set_params(alphabet=[a, b, c]).fit([[a, b, b, c]]).top_k([a, b]))
        predictions.append([chances[a], chances[b], chances[c]])
    np.testing.assert_allclose(predictions[1:], [predictions[0]] * 2, atol=1e-9)


def test_negative_weights():
    learner = ph.PSR(2, method="svd").fit(["aaa", "aab", "abb", "bab"])
    words = ["".join(word) for word in product("ab", repeat=4)]
    assert np.exp(learner.log_prob(words)).sum() == pytest.approx(1)
    assert min(learner.model_.raw_weights(word[:3]).min() for word in words) < 0
    assert ph.compare({"PSR": learner.model_}, [], words).table.loc["PSR", "repaired"] > 0


@pytest.mark.parametrize("terminates", [False, True])
@every_learner
def test_daily_use_is_consistent_with_gaps_and_unknown_labels(ending_hmm, learner, terminates):
    train = [list(row) for row in ending_hmm.sample(60, random_state=0)] + [[0, None, 2, 2]] * 5
    model = clone(learner).set_params(terminates=terminates, unknown="other").fit(train)
    history, stream, losses = [0, None, "new", 2], model.filter(), []
    for symbol in history:
        chances = stream.predict_next()
        losses.append(
            -np.log(chances[:4].sum() if symbol is None else chances[{"new": 3}.get(symbol, symbol)])
        )
        stream.update(symbol)
    assert model.surprise([history]) == pytest.approx([losses[0], 0, losses[1] + losses[2], losses[3]])
    assert model.prefix_log_prob([history]) == pytest.approx([-sum(losses)])
    for steps in (1, 3):
        assert stream.predict_next(steps) == pytest.approx(model.predict_next(history, steps))
        assert stream.predict_next(steps).sum() == pytest.approx(1)
    chances = dict(zip([0, 1, 2, ph.OTHER, ph.END], stream.predict_next(), strict=False))
    assert dict(model.top_k(history)) == pytest.approx(chances)
    np.testing.assert_allclose(model.transform([history])[:2], model.transform([history[:2]]))

    drawn = [[*row, ph.END][4] for row in model.sample(500, 5, prefix=history, random_state=0)]
    assert {label: drawn.count(label) / 500 for label in chances} == pytest.approx(chances, abs=0.08)
