"""Weights, classes, clusters and bags work alike for symbols and for measurements."""

from inspect import getmembers, isfunction

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import psrf_hmm as ph
from psrf_hmm.learning.estimator import BaseLearner, Learner
from psrf_hmm.learning.vectors.estimator import VectorHmmLearner, VectorLearner
from psrf_hmm.sequences.repeats import tallied
from psrf_hmm.sequences.splitting import hold_out
from psrf_hmm.sequences.vectors import read_rows


def tracks(stay, n, seed):
    """Return sequences at the same two levels, which differ in how long they stay at one."""
    rng = np.random.default_rng(seed)
    levels = np.cumsum(rng.random((n, 40)) > stay, axis=1) % 2
    return list(rng.normal(4.0 * levels)[..., None])


X, Y = [*tracks(0.95, 10, 0), *tracks(0.2, 10, 1)], np.repeat(["slow", "quick"], 10)
FRAMES = [pd.DataFrame({"x": rows[:, 0], "sign": np.where(rows[:, 0] > 2, "up", "down")}) for rows in X[:6]]


@pytest.mark.parametrize("learner", [ph.VectorBaumWelch(2, n_restarts=1), ph.SpectralKalman(1)], ids=repr)
def test_a_weight_of_n_is_n_sequences_of_measurements(learner):
    weights = np.arange(len(X)) % 4
    repeated = [rows for rows, n in zip(X, weights, strict=True) for _ in range(n)]
    by_weights = learner.fit(X, sample_weight=weights).log_prob(X)
    np.testing.assert_allclose(by_weights, learner.fit(repeated).log_prob(X), rtol=1e-9)
    assert not np.allclose(by_weights, learner.fit(X).log_prob(X), rtol=1e-4)


def test_weighted_em_counts_each_sequence_by_its_weight():
    weights = np.linspace(0.1, 3, len(X))
    learner = ph.VectorBaumWelch(1, prior=1).fit(X, sample_weight=weights)
    mean = np.average(X, axis=0, weights=weights).mean()
    assert learner.means.item() == pytest.approx(mean)
    variance = np.average((np.array(X) - mean) ** 2, axis=0, weights=weights).mean()
    assert learner.covariances.item() == pytest.approx(variance, rel=1e-4)


def test_a_weight_of_0_drops_a_category_and_a_fraction_needs_em():
    odd = pd.DataFrame({"x": [0.0], "sign": ["flat"]})
    fitted = ph.VectorBaumWelch(1).fit([*FRAMES, odd], sample_weight=[1] * 6 + [0])
    assert fitted.score(FRAMES) == pytest.approx(ph.VectorBaumWelch(1).fit(FRAMES).score(FRAMES))
    with pytest.raises(ph.InputError, match="whole number"):
        ph.SpectralKalman().fit(X, sample_weight=np.full(len(X), 0.5))


def test_measurements_are_classified_and_clustered():
    learner, new = ph.VectorBaumWelch(2, n_restarts=1), [*tracks(0.95, 10, 2), *tracks(0.2, 10, 3)]
    classifier = ph.SequenceClassifier(learner).fit(X, Y)
    assert classifier.score(np.concatenate(new), Y, lengths=[40] * 20) == 1
    clusters = ph.SequenceClusters(learner, 2).fit(X)
    assert adjusted_rand_score(clusters.labels_, Y) == adjusted_rand_score(clusters.predict(new), Y) == 1
    assert "rows" in str(classifier.summary())
    assert "symbols" not in str(clusters.summary())


def test_classes_share_their_categories():
    frames = [*FRAMES, *(frame.assign(sign="flat") for frame in FRAMES)]
    classifier = ph.SequenceClassifier(ph.VectorBaumWelch(1)).fit(frames, [0] * 6 + [1] * 6)
    assert classifier.predict([frames[0], frames[-1]]).tolist() == [0, 1]


def test_rows_keep_their_index_through_tallies_and_folds():
    frames = [frame.set_index(frame["x"].rename("at")) for frame in FRAMES]
    distinct, weights = tallied(read_rows([*frames, frames[1]]), np.ones(7))
    assert weights.tolist() == [1, 2, 1, 1, 1, 1]
    folds = hold_out(distinct, weights, 3, np.random.default_rng(0))
    assert sum(fold.held_out.lengths @ fold.held_out_weights for fold in folds) == 7 * 40
    for fold in folds:
        np.testing.assert_array_equal(fold.train._index, fold.train.rows[:, 0])


def test_a_bag_of_measurements_gives_the_model_of_a_list(monkeypatch):
    bag = pytest.importorskip("dask.bag")
    monkeypatch.setattr(ph.VectorBaumWelch, "_takes_bags", True)
    frames, weights = [*FRAMES[:5], FRAMES[5].assign(sign="flat")], [1, 2, 0, 3, 0.5, 1]
    states = [None, *(list(frame["x"] > 2) for frame in frames[1:3]), None, None, None]
    given = {"X": frames, "sample_weight": weights, "states": states}
    in_bags = {name: bag.from_sequence(items, npartitions=6) for name, items in given.items()}
    ours, theirs = (ph.VectorBaumWelch(n_restarts=1).fit(**each) for each in (in_bags, given))
    np.testing.assert_allclose(ours.log_prob(frames), theirs.log_prob(frames), rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "learners"), [(ph.SequenceModel, [Learner]), (ph.VectorHMM, [VectorLearner, VectorHmmLearner])]
)
def test_a_learner_forwards_every_public_method_of_its_model(model, learners):
    names = {name for name, _ in getmembers(model, isfunction) if not name.startswith("_")}
    assert not names.difference(vars(BaseLearner), *map(vars, learners))
    forwarded = {name for each in learners for name, m in vars(each).items() if "forward" in repr(m)}
    assert not forwarded.difference(dir(model))


def test_partial_fit_chooses_its_windows_again_while_it_holds_all_the_data():
    rows = np.random.default_rng(0).integers(4, size=(200, 9)).tolist() + [[0] * 9] * 1800
    chunked, whole = ph.PSR().partial_fit(rows[:100]).partial_fit(rows[100:]), ph.PSR().fit(rows)
    np.testing.assert_allclose(chunked.log_prob(rows[::50]), whole.log_prob(rows[::50]), rtol=1e-7)
    assert np.exp(chunked.log_prob(rows[-1:])) > 0.8
