import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

import psrf_hmm as ph
from psrf_hmm.learning.baselines.boosting import Boosting
from psrf_hmm.models.ensemble.boosted import BoostedModel
from psrf_hmm.state import Counts, Inputs, LastSymbols

WINDOWS = {"history_length": 1, "test_length": 1}
WORDS = ["abab", "ababab", "ba", "abba"]


def tables(model):
    return {each.title: {name: list(rest) for name, *rest in each.rows} for each in model.summary().sections}


def driven(is_number):
    """The symbols follow 'driver'. The noise has many rare labels, or a large scale."""
    rng = np.random.default_rng(0)
    driver = rng.normal(size=200) if is_number else rng.integers(2, size=200)
    symbols = (rng.random((200, 5)) < np.where(driver > 0, 0.9, 0.1)[:, None]).astype(int)
    columns = {
        "noise": 1e6 * rng.normal(size=200) if is_number else rng.zipf(1.7, 200).astype(str),
        "driver": driver if is_number else np.array(["low", "high"])[driver],
        "blank": np.full(200, np.nan),
    }
    return ph.as_sequences(symbols.tolist(), attributes=columns)


@pytest.mark.parametrize(
    ("learner", "is_number", "place"),
    [
        (ph.PSRF(Inputs(), n_relevant=2, rank=3, **WINDOWS), False, "the state"),
        (ph.PSRF(Inputs(), n_relevant=1, rank=2, **WINDOWS), True, "the state"),
        (ph.PSRF(Inputs(), method="svd", rank=3, **WINDOWS), False, "the state"),
        (ph.FOnly(Inputs()), False, "the state"),
        (Boosting(Inputs()), False, "the read-out's factors"),
        (Boosting(Inputs()), True, "the read-out's trees"),
    ],
)
def test_the_input_that_drives_the_symbols_leads_and_a_file_keeps_that(learner, is_number, place, tmp_path):
    found = tables(learner.fit(driven(is_number)))
    (leader, (share,)), *_ = found[f"Parts of f in {place}"].items()
    assert leader == "driver"
    assert float(share.strip(">%")) > 80
    learner.save(tmp_path / "model")
    assert str(ph.load(tmp_path / "model").summary()) == str(learner.model_.summary())


def test_unused_inputs_are_named():
    data = driven(False)
    found = tables(ph.FOnly(LastSymbols(1) * Inputs("driver")).fit(data))
    assert list(found["Parts of f in the state"]) == ["last symbol × driver"]
    assert (found["Model"]["inputs used"], found["Model"]["inputs unused"]) == (["driver"], ["noise, blank"])
    (given,) = tables(ph.PSRF(Inputs(), n_relevant=0, **WINDOWS).fit(data))["Settings"]["given"]
    assert given.startswith("f=Inputs() (unused), ")
    assert "blank" in tables(Boosting(Inputs()).fit(data))["Model"]["inputs unused"][0]


def test_a_long_f_gives_a_short_table():
    def wide(history):
        return np.arange(5000) == 100 * len(history)

    learner = ph.FOnly(wide).fit(["a" * 7 + "b" + "a" * 42] * 2)
    assert len(parts := tables(learner)["Parts of f in the state"]) == 10
    assert next(iter(parts)) == "wide[700]"
    assert "Left out: 40 parts" in str(learner.summary())


def test_an_attribute_of_long_sequences_is_measured():
    rng = np.random.default_rng(0)
    symbols = [(rng.random(4500) < chance).astype(int).tolist() for chance in (0.1, 0.9)]
    learner = ph.FOnly(LastSymbols(1) + Inputs()).fit(
        ph.as_sequences(symbols, attributes={"site": ["x", "y"]})
    )
    assert next(iter(tables(learner)["Parts of f in the state"])) == "site"


def test_a_refined_model_gives_its_shares_and_what_each_kind_adds():
    learner = ph.PSR(2, refine=True, **WINDOWS).fit(WORDS * 3)
    rows, gains = tables(learner)["Shares"], learner.model_.gains
    assert {name: row[0] for name, row in rows.items()} == {
        name: f"{share:.1%}" for name, share in learner.components_.items()
    }
    assert float(rows["spectral"][1]) == pytest.approx(gains["spectral"], abs=1e-5)


def test_the_trees_gains_come_first_and_are_added_up_by_term():
    model = Boosting(LastSymbols(2) + Counts(0.5) + Inputs()).fit(driven(True)).model_
    gains = {"driver": 0.3, "count of 0, decay 0.5": 0.2, "count of 1, decay 0.5": 0.2}
    gains |= {"symbol 2 back": 0.15, "last symbol": 0.1, "the model's prediction": 0.05}
    found = tables(BoostedModel(model.mixture, model.projection, model.trees, gains))
    assert list(found["Parts of f in the read-out's trees"].items()) == [
        ("counts of symbols, decay 0.5", ["40.0%"]),
        ("driver", ["30.0%"]),
        ("last 2 symbols", ["25.0%"]),
        ("the model's prediction", ["5.0%"]),
    ]
    assert next(iter(found)).startswith("Parts of f")


def test_the_data_and_what_was_given_or_chosen():
    learner = ph.PSR(history_length=2).fit(
        [*map(list, WORDS), ["a", None, "b"]], sample_weight=[1, 1, 0, 2, 3]
    )
    found = tables(learner.set_params(history_length=5, rank=7))
    assert found["Data"] == {
        "sequences": ["4, of total weight 7"],
        "symbols": ["17, of which 1 not observed"],
        "lengths": ["3 to 6, 4.2 on average"],
    }
    assert found["Settings"]["given"] == ["history_length=2"]
    assert found["Settings"]["chosen"] == [f"rank={learner.rank_}, test_length={learner.test_length_}"]


def test_every_way_of_fitting_counts_its_data():
    def new():
        return ph.PSR(2, **WINDOWS)

    whole = tables(new().fit(WORDS))["Data"]
    assert tables(new().fit(WORDS[:1]).partial_fit(WORDS[1:]))["Data"] == whole
    assert tables(new().merge(new().partial_fit(WORDS[:3])).merge(new().fit(WORDS[3:])))["Data"] == whole
    roughly = whole | {"lengths": ["4.0 on average"]}
    assert tables(new().partial_fit("ab").partial_fit(["ab", *WORDS[1:]], continues=True))["Data"] == roughly
    exact = tables(ph.PSR().fit(WORDS).fit_oracle(ph.HankelOracle(ph.datasets.random_hmm(2, 3))))
    assert exact["Data"] == {"source": ["the exact statistics of an oracle"]}


def test_a_bag_counts_its_data(bag_of):
    whole, bagged = (ph.PSR(2, **WINDOWS).fit(X) for X in (WORDS, bag_of(WORDS, npartitions=2)))
    assert tables(bagged)["Data"] == tables(whole)["Data"]


def test_actions_known_states_and_convergence():
    episodes = ph.as_sequences(["abab", "abba"], actions=["xyxy", "yyxx"])
    assert tables(ph.NGram(2).fit(episodes))["Model"]["actions"] == ["x, y"]
    assert tables(ph.HmmlearnEM(1, n_restarts=1).fit(episodes))["Data"]["actions"] == ["ignored"]
    named = ph.BaumWelch().fit(["aab"], states=[["dry", "dry", "wet"]])
    assert tables(named)["Settings"]["given"] == ["n_states=2 (one for each name)"]
    hurried = ph.BaumWelch(init=ph.datasets.random_hmm(2, 2), max_iter=1).fit([[0, 1, 0, 1]] * 9)
    assert "not converged" in str(hurried.summary())


def test_learners_of_vectors():
    wave = np.sin(np.arange(300) * np.pi / 5) + np.random.default_rng(0).normal(0, 0.01, 300)
    assert tables(ph.SpectralKalman(2).fit(wave))["Modes"]["0"][:2] == ["0.1000", "10.0"]
    wave[3] = np.nan
    assert tables(ph.VectorBaumWelch(1).fit(wave))["Data"]["rows"] == ["300, with 1 missing value"]


def test_a_classifier_lists_its_classes():
    found = tables(ph.SequenceClassifier(ph.NGram(2)).fit(WORDS, ["x", "x", "x", "y"]))
    assert found["Data"]["symbols"] == ["16"]
    assert found["Classes"]["x"] == ["75.0%", "3", "12", "n-gram model; order 2"]


@pytest.mark.parametrize(
    "learner", [ph.PSR(), ph.BaumWelch(), ph.VectorBaumWelch(), ph.SequenceClassifier(ph.NGram())]
)
def test_an_unfitted_learner_says_so(learner):
    with pytest.raises(NotFittedError):
        learner.summary()
