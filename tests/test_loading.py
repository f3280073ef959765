"""What is saved comes back whole."""

import json
import subprocess
import sys
from collections import namedtuple
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from saved_models import CUSTOM, FOLDER, Recency, behaviour, level, parity, share_of_a, vector_zoo, zoo

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.loading import KINDS

KEPT = sorted(FOLDER.glob("v*/*.psrf"))
X = ["abcabba", "bbcaac", "cab", "aabbcc", "abab"] * 6


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


class Sticky(ph.SequenceModel):
    alphabet_ = ("a", "b", "c")

    def initial_state(self):
        return 0.5

    def next_distribution(self, state):
        return [state, 0.9 - state, 0.1]

    def advance(self, state, symbol):
        return 0.75 if symbol == "a" else 0.25


def test_every_model_comes_back_bit_for_bit(path):
    for name, model in zoo().items():
        model.save(path)
        first, loaded = path.read_bytes(), ph.load(path, CUSTOM)
        assert (type(loaded), repr(loaded)) == (type(model), repr(model)), name
        assert behaviour(loaded) == behaviour(model), name
        assert list(loaded.sample(3, 6, random_state=0)) == list(model.sample(3, 6, random_state=0)), name
        assert getattr(loaded, "_precision", None) == getattr(model, "_precision", None), name
        assert loaded.n_parameters_ == model.n_parameters_, name
        loaded.save(path)
        assert path.read_bytes() == first, name


def test_every_model_of_vectors_comes_back_bit_for_bit(path):
    for name, model in vector_zoo().items():
        model.save(path)
        first, loaded = path.read_bytes(), ph.load(path, level)
        assert (repr(loaded), behaviour(loaded)) == (repr(model), behaviour(model)), name
        loaded.save(path)
        assert path.read_bytes() == first, name


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (None, "custom function 'level'"),
        (len, "has shape"),
        (lambda history: level(history[-3:]), "after 4 steps it gives"),
    ],
)
def test_a_missing_or_changed_f_of_vectors_is_refused(f, message):
    with pytest.raises(ph.StateFunctionError, match=message):
        ph.load(FOLDER / "v1" / "kernel_f.psrf", f)


def test_a_new_process_gets_the_same_bits_without_scikit_learn(tmp_path):
    models = zoo() | vector_zoo()
    for name, model in models.items():
        model.save(tmp_path / name)
    code = (
        "import json, pathlib, sys, psrf_hmm as ph; from saved_models import CUSTOM, behaviour, level\n"
        "paths = pathlib.Path(sys.argv[1]).iterdir()\n"
        "print(json.dumps({path.name: behaviour(ph.load(path, [level, *CUSTOM])) for path in paths}))\n"
        "assert not {'sklearn', 'hmmlearn', 'pandas'} & set(sys.modules)"
    )
    tests = Path(__file__).parent
    found = subprocess.check_output([sys.executable, "-c", code, tmp_path], cwd=tests)
    assert json.loads(found) == {name: behaviour(model) for name, model in models.items()}


@pytest.mark.parametrize("kept", KEPT, ids=lambda kept: f"{kept.parent.name}-{kept.stem}")
def test_files_of_every_format_version_still_open(kept):
    expected, model = json.loads(kept.with_suffix(".json").read_text()), ph.load(kept, [level, *CUSTOM])
    assert ascii(list(getattr(model, "alphabet_", []))) == expected["labels"]
    found = behaviour(model)
    for name, numbers in expected["numbers"].items():
        np.testing.assert_allclose(found[name], numbers, rtol=1e-9, atol=1e-13, err_msg=name)


def test_a_kept_file_gives_the_probability_found_by_hand():
    assert np.exp(ph.load(FOLDER / "v1" / "hmm.psrf").log_prob(["abc"])) == pytest.approx([0.0401])


def test_every_class_has_a_kind_and_every_kind_a_kept_file():
    def descendants(cls):
        return {found for child in cls.__subclasses__() for found in (child, *descendants(child))}

    models = descendants(ph.SequenceModel) | descendants(ph.VectorModel)
    ours = {cls for cls in models if cls.__module__.startswith("psrf_hmm.models")}
    assert {cls for cls in ours if not cls.__abstractmethods__} <= set(KINDS)
    assert {getattr(state, name) for name in state.__all__} - set(KINDS) == {
        state.Lags,  # A fit turns it into Inputs.
        state.Partition,
        ph.StateFunction,
    }
    kept = set()
    for file in KEPT:
        with ZipFile(file) as archive:
            json.loads(archive.read("psrf-hmm.json"), object_hook=lambda entry: kept.add(entry.get("kind")))
    names = {cls._record_kind for cls in KINDS}
    assert len(names) == len(KINDS)
    assert kept - {None} == names | {"sum", "product", "partition", "custom"}


@pytest.mark.parametrize(
    "learner",
    [
        ph.PSR(method="svd"),
        ph.PSRF(state.LastSymbols(1), method="direct"),
        ph.PSRF(state.Position(), method="angles", terminates=True),
        ph.PSRF(state.LastSymbols(1), refine=True),
        ph.NGram(1),
        ph.FOnly(state.RunningMean([0, 0, 0])),
        ph.BaumWelch(2, max_iter=3),
        ph.HmmlearnEM(2, n_restarts=1, max_iter=3),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::psrf_hmm.PsrfWarning")
def test_a_learner_saves_its_model(learner, path):
    with pytest.raises(ph.NotFittedError):
        learner.save(path)
    learner.fit(X).save(path)
    loaded = ph.load(path)
    assert type(loaded) is type(learner.model_)
    assert behaviour(loaded) == behaviour(learner)


scalars = st.text(max_size=3) | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.binary()
numpy_scalars = st.sampled_from(
    [np.int8(3), np.float32(0.1), np.True_, np.str_("x"), np.timedelta64(3, "2h")]
)
labels = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3).map(tuple), max_leaves=4)


@given(st.lists(labels | numpy_scalars, min_size=1, max_size=6, unique=True), st.integers(0, 99))
def test_labels_keep_their_types_and_parameters_their_bits(tmp_path_factory, alphabet, seed):
    path, rng = tmp_path_factory.mktemp("labels") / "model", np.random.default_rng(seed)
    rows = [
        rng.dirichlet(np.ones(n), size).astype("f4") for n, size in [(3, None), (3, 3), (len(alphabet), 3)]
    ]
    model = ph.HMM(*rows, alphabet=alphabet)
    model.save(path)
    loaded = ph.load(path)
    assert repr(list(loaded.alphabet_)) == repr(list(model.alphabet_))
    assert behaviour(loaded) == behaviour(model)
    assert ph.HankelOracle(loaded).tol == ph.HankelOracle(model).tol > 1e-7


def test_what_cannot_come_back_is_not_saved(path):
    class Mine(ph.HMM):
        pass

    for model in (Sticky(), Mine([1], [[1]], [[1]])):
        with pytest.raises(ph.InputTypeError, match=f"{type(model).__name__} is not one of"):
            model.save(path)
    with pytest.raises(ph.InputTypeError, match="is a Point, which cannot be saved"):
        ph.HMM([1], [[1]], [[1]], alphabet=[namedtuple("Point", "x")(1)]).save(path)
    assert not list(path.parent.iterdir())


def test_a_custom_f_is_given_whole_or_in_parts(path):
    model = zoo()["f_custom"]
    model.save(path)
    whole = state.LastSymbols(1) + share_of_a + state.Partition(parity) + Recency()
    for f in (whole, model.projection.f, CUSTOM[::-1], [lambda h: share_of_a(h), parity, Recency()]):
        assert behaviour(ph.load(path, f)) == behaviour(model)
    zoo()["f_of_model"].save(path)
    assert behaviour(ph.load(path, state.Predictions(model, ["a"]))) == behaviour(zoo()["f_of_model"])


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (None, r"custom function 'share_of_a'.*load\(path, f="),
        (state.LastSymbols(1), "custom function 'share_of_a'"),
        (len, "gives 1 values, not 2"),
        (lambda h: [h.count("b") / (1 + len(h)), 1], "in column 0 for the history"),
        (lambda h: share_of_a(h[-100:]), "history of 128 symbols"),
        (lambda h: {}[h], "raised KeyError"),
        ([share_of_a, Recency()], "not the function 'parity'"),
        ([share_of_a, lambda h: parity(h[:3]), Recency()], "not the function 'parity'"),
    ],
)
def test_a_missing_or_changed_f_is_refused(f, message):
    with pytest.raises(ph.StateFunctionError, match=message):
        ph.load(FOLDER / "v1" / "f_custom.psrf", f)


def test_functions_that_probes_cannot_tell_apart_keep_their_order(path):
    motifs = [lambda h, motif=tuple(motif): [1, h[-20:] == motif] for motif in ("abc" * 6 + "aa", "cb" * 10)]
    data = ["abc" * 6 + "aab", "cb" * 10 + "c"] * 5
    f = state.Constant() + motifs[0] + motifs[1]
    learner = ph.FOnly(f).fit(data)
    learner.save(path)
    assert ph.load(path, f).score(data) == learner.score(data)


def test_an_f_need_not_be_defined_on_impossible_histories(path):
    def f(history):
        return {(): [1, 0], ("a",): [0, 1], ("a", "b"): [1, 0], ("b", "a"): [0, 1]}[history[-2:]]

    learner = ph.FOnly(f).fit(["ababab"] * 9)
    learner.save(path)
    assert ph.load(path, f).score(["abab"]) == learner.score(["abab"])


def test_an_f_that_is_not_a_function_of_the_history_is_found_out_on_saving(path):
    rng = np.random.default_rng(0)
    with pytest.raises(ph.InputError, match=r"Nothing was saved.*history alone"):
        ph.FOnly(lambda history: rng.random(2)).fit(X).save(path)
    assert not path.exists()


def test_third_party_classes_in_f_are_custom(path):
    class Later(state.Position):
        def update(self, state, symbol):
            return state + 2

    f = state.Predictions(Sticky(), ["a"]) + Later()
    learner = ph.FOnly(f).fit(X)
    learner.save(path)
    with pytest.raises(ph.StateFunctionError, match=r"'Later'.*f\.bind\(X_train\)"):
        ph.load(path, f)
    assert behaviour(ph.load(path, f.bind(X))) == behaviour(learner)
