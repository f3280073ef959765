"""Troubles that users of hmmlearn and pomegranate have reported, and daily use, on every kind of model.

These cases are checked beside their code:

- scores per sequence, gaps, ends, two steps ahead and filtered states: models/test_hmm.py
- the number of states: hankel/test_oracle.py
- local optima, fits that cannot be scored, and spare states: adapters/test_em.py, learning/test_baum_welch.py
- counts mistaken for symbols, and objects of hmmlearn 0.2.7: adapters/test_hmmlearn_in.py
- one stream in pieces: learning/test_partial_fit.py
- files of pomegranate 0.x: adapters/test_legacy_json.py
"""

import subprocess
import sys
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
        chances = dict(clone(learner).fit([[a, b, b, c]]).top_k([a, b]))
        predictions.append([chances[a], chances[b], chances[c]])
    # EM's random starts depend on the order of the labels, so it agrees only as far as it has converged.
    tolerance = 2e-3 if isinstance(learner, ph.BaumWelch | ph.HmmlearnEM) else 1e-9
    np.testing.assert_allclose(predictions[1:], [predictions[0]] * 2, atol=tolerance)


def test_a_saved_model_loads_in_a_new_process_with_no_unpickling(endless_hmm, tmp_path):
    ph.HMM(endless_hmm.start, endless_hmm.transitions, endless_hmm.emissions, "abc").save(tmp_path / "m")
    code = (
        "import sys, psrf_hmm as ph; load = ph.load; events = []\n"
        "sys.addaudithook(lambda event, _: events.append(event))\n"
        "model = load(sys.argv[1]); print('pickle.find_class' in events, model.score('abc'))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "m"], capture_output=True, text=True, check=True
    )
    unpickled, score = run.stdout.split()
    assert (unpickled, np.exp(float(score))) == ("False", pytest.approx(0.0401))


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
