"""A model of every kind, with every kind of f, and the files of each that later releases must open.

Run this to add the files that are missing. It never replaces one: they stand for what users have saved.
"""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np

import psrf_hmm as ph
from psrf_hmm import state
from psrf_hmm.models.ensemble.boosted import BoostedModel, Trees
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.hidden.binned import BinnedHMM
from psrf_hmm.models.outlook import BlindEndsModel, OutlookModel
from psrf_hmm.models.predictive.classes import ClassModel
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing
from psrf_hmm.storage.archive import VERSION

FOLDER = Path(__file__).parent / "models" / "saved"
LABELS = ["1", 1, False, 2.5, -np.inf, ("é", (2, None)), b"\xff", np.datetime64("2020-02-29"), ph.OTHER]
PARAMETERS = [0.6, 0.4], [[0.7, 0.3], [0.2, 0.8]], [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]


def share_of_a(history):
    return [history.count("a") / (1 + len(history)), 1.0]


def parity(history):
    return history.count("b") % 2, "c" in history[-1:]


class Recency(ph.StateFunction):
    def initial(self):
        return 0.0

    def update(self, state, symbol):
        return state / 2 + (symbol == "c")

    def value(self, state):
        return [state]


CUSTOM = [share_of_a, parity, Recency()]


@cache
def zoo():
    hmm = ph.HMM(*PARAMETERS, alphabet="abc")
    ending = ph.HMM([0.5, 0.4], [[0.6, 0.3], [0.1, 0.6]], PARAMETERS[2], "abc", [0.1, 0.3], 0.1)
    X, whole = hmm.sample(150, length=8, random_state=0), ending.sample(150, random_state=0)
    form, turn = ending._linear_form(), np.array([[1, 2, 0], [-1, 1, 0.5], [0.3, 0, 1]])
    back = np.linalg.inv(turn)
    ngram, psr = ph.NGram(3).fit(whole).model_, ph.PSR(2).fit(whole).model_
    mixture = MixtureModel({"z": psr, "hmm": ending, "n-gram": ngram}, {"z": 0.2, "hmm": 0.5, "n-gram": 0.3})
    tilts, limits = np.arange(8).reshape(2, 4) ** 0.5, np.array([[0.0, 0.0], [1.0, 0.5]])
    # Tests of the last symbol, the position and the prediction, and a tree that is only a leaf.
    trees = Trees(
        roots=np.array([0, 7]),
        events=np.array([1, 3]),
        columns=np.array([0, 1, 2, -1, -1, -1, -1, -1]),
        values=np.array([0, 2.5, -1.2, 0.5, -0.7, 0.9, -0.3, 0.2]),
        children=np.array([[1, 2, 2], [3, 4, 3], [5, 6, 6], *[[0, 0, 0]] * 5]),
        code_offsets=np.array([0, *[2] * 8]),
        codes=np.array([1.0, 2.0]),
    )
    cells = Projection((state.LastSymbols(1) + state.Position()).bind(whole), [0, 2], tilts, limits)
    stock = (
        state.Constant()
        + state.LastSymbols(2, alphabet="cab")
        + state.Position()
        + state.RunLength()
        + state.RunningMean([(1, None), (0.5, 2), None], powers=(1, 2))
        + state.Belief(ending)
        + state.Predictions(hmm, ["a", "bc"])
    )
    custom = ph.FOnly(state.LastSymbols(1) + share_of_a + state.Partition(parity) + Recency()).fit(X).model_
    return {
        "hmm": hmm,
        "hmm_ending": ending,
        "hmm_single": ph.HMM(*map(np.float32, PARAMETERS)),
        "hmm_labels": ph.HMM([1], [[1]], [np.arange(1, 10) / 45], alphabet=LABELS),
        "hmm_approximate": ph.to_hmm(psr, 1),
        "binned": BinnedHMM(*PARAMETERS, edges=[[], [-0.1, 1.5]]),
        "binned_counts": BinnedHMM(*PARAMETERS, edges=[[1, 4]], counts=True),
        "operator": ph.OperatorModel(
            np.float32([1, 0]), np.float32([[[0.5, 0], [0, 0]], [[0, 0.5], [1, 0]]])
        ),
        "operator_signed": ph.OperatorModel(
            form.start @ turn, back @ form.operators @ turn, "abc", back @ form.ends, mass=back @ form.mass
        ),
        "psr": psr,
        "psr_exact": ph.PSR(2).fit_oracle(ph.HankelOracle(hmm)).model_,
        "psrf": ph.PSRF(state.LastSymbols(1) + state.RunningMean([1, 0, -1]), n_relevant=2, rank=4)
        .fit(X)
        .model_,
        "psr_classes": ClassModel(
            "abc",
            True,
            [1.0, 0.2],
            [[[0.3, 0.1], [0.1, -0.2]]],
            [[0.3, 0.1], [0.6, -0.2], [0.1, 0.1]],
            classes=np.array([1, 0, 1, 2]),
            smoothing=Smoothing(
                np.array([0.4, 0.3, 0.2, 0.1]), np.array([[1, 0.5], [1, 0], [1, -1]]), 0.1, 0.2
            ),
        ),
        "psr_cautious": PredictiveStateModel(
            "abc",
            False,
            [1.0, 0.9],
            [[[0.3, 0.1], [0.1, -0.2]], [[0.2, -0.5], [0.3, 0.1]], [[0.5, 0.4], [0.4, 0.3]]],
            [[0.3, 0.1], [0.2, -0.5], [0.5, 0.4]],
            smoothing=Smoothing(np.array([0.3, 0.2, 0.5]), np.array([[1, 0.5], [1, 0], [1, 1]]), 0.1, 0.2, 2),
        ),
        "converted": ph.to_psr(ending),
        "converted_f": ph.to_psrf(hmm, state.Predictions(hmm, ["a"])),
        "ngram": ph.NGram(3, unknown="other").fit(X).model_,
        "mixture": mixture,
        "tilted": TiltedModel(mixture, Projection(state.RunLength(2), [0, 2], tilts, limits)),
        "boosted": BoostedModel(mixture, cells, trees, {"last symbol": 0.75, "position": 0.25}),
        "f_stock": ph.FOnly(stock).fit(X).model_,
        "f_counts": ph.FOnly(state.Counts() + state.Counts(0.5) * state.LastSymbols(1)).fit(X).model_,
        "f_custom": custom,
        "f_of_model": ph.FOnly(state.Predictions(custom, ["a", "bc"])).fit(X[:10]).model_,
    }


def with_columns(X):
    """The sequences with a number, a time and a category. Reading them needs pandas."""
    X = ph.as_sequences(X)
    steps = np.arange(X.n_positions)
    inputs = {"x": np.where(steps % 4, np.sin(steps), np.nan), "at": (5000 * steps).astype("M8[s]")}
    return ph.as_sequences(X, inputs=inputs, attributes={"team": np.resize(["red", "blue"], len(X))})


def input_zoo():
    X = with_columns(ph.HMM(*PARAMETERS, alphabet="abc").sample(150, length=8, random_state=0))
    outlook = ph.PSRF(state.Inputs(), n_relevant=1, rank=3, history_length=1, test_length=1).fit(X).model_
    informed, blind = ph.FOnly(state.Inputs(), terminates=True).fit(X), ph.NGram(2, terminates=True).fit(X)
    return {
        "f_inputs": ph.FOnly(state.Inputs()).fit(X).model_,
        "outlook": outlook,
        "blind_ends": OutlookModel(BlindEndsModel(informed.model_, blind.model_), blind.model_),
    }


def driven_zoo():
    ending = zoo()["hmm_ending"]
    X, last = with_columns(ending.sample(150, random_state=0)), state.LastSymbols(1)
    options = {"init": ending, "max_iter": 3}
    driven = ph.BaumWelch(transition_f=state.Counts(0.5), emission_f=last, start_f=["team"], **options)
    automaton = ph.BaumWelch(transition_f=last, **options)
    return {"driven_hmm": driven.fit(X).model_, "automaton": automaton.fit(X).model_}


def controlled_zoo():
    start, moves, emissions = map(np.array, PARAMETERS)
    arrays = start, [moves, moves[::-1]], [emissions, emissions[:, ::-1]]
    pomdp = ph.ControlledHMM(*arrays, "xyz", "ab", "LR", rewards=[[[[1.0]]], [[[-2.0]]]], discount=0.9)
    return {"controlled_hmm": pomdp, "conditioned": ph.to_psr(pomdp)}


def level(history):
    return history[-4:].mean(axis=0)[:2]


@cache
def vector_zoo():
    X = np.c_[ph.datasets.wing_flutter(300), np.ones(300)]
    learners = {
        "kalman": ph.SpectralKalman(),
        "gaussian_hmm": ph.GaussianEM(2, n_restarts=1, max_iter=5),
        "driven_vector_hmm": ph.VectorBaumWelch(
            2, emission_f=state.Lags(1), transition_f=state.Position(cap=2), n_restarts=1, max_iter=2
        ),
        "kernel": ph.KernelPSR(3, window=2, n_random_features=10),
        "kernel_f": ph.KernelPSR(2, f=level, window=2, n_random_features=10),
    }
    channels = [
        {
            "kind": "gaussian",
            "means": [[0, 1], [-1, 0]],
            "covariances": [[1, 0.5], [0.5, 2]],
            "covariance_type": "tied",
        },
        {
            "kind": "gaussian_mixture",
            "weights": [[0.5, 0.5], [0.1, 0.9]],
            "means": np.arange(4).reshape(2, 2, 1),
            "covariances": np.ones((2, 2, 1, 1)),
        },
        {"kind": "poisson", "rates": [[0.5], [4]]},
        {"kind": "bernoulli", "probabilities": [[0.2], [0.7]]},
        {"kind": "categorical", "probabilities": [[0.1, 0.9], [0.6, 0.4]], "labels": ["none", 1]},
    ]
    hmm = ph.VectorHMM(*PARAMETERS[:2], channels, columns="uvwxyz", states=["calm", "storm"])
    return {"vector_hmm": hmm} | {
        name: learner.fit(X[:, :3] if name.startswith("driven") else X).model_
        for name, learner in learners.items()
    }


def vector_behaviour(model):
    """What a model of vectors does on fixed data, as JSON."""
    X = np.c_[np.sin(np.arange(24).reshape(8, 3) / 5), np.ones((8, model.n_features_in_ - 3))]
    numbers = {"first": model.forecast(), "later": model.forecast(X, steps=5)}
    if hasattr(model, "forecast_covariance"):
        numbers |= {"log_prob": model.log_prob(X), "covariance": model.forecast_covariance(X, 2)}
    return {name: values.tolist() for name, values in numbers.items()}


def behaviour(model):
    """What a model does on fixed data, with gaps, as JSON."""
    if isinstance(model, ph.VectorModel):
        return vector_behaviour(model)
    rows = [[], [0], [1, 1, 0], [0, 2, 2, 2, 1, 0, 1, 1], [1, None, None, 0, 2]]
    labels = model.alphabet_
    X = [[None if code is None else labels[code % len(labels)] for code in row] for row in rows]
    if model.actions_ is not None:
        X = ph.as_sequences(X, actions=[[model.actions_[t % 2] for t in range(len(row))] for row in X])
        later = model.predict_next(X[3:4], action=list(model.actions_))
        return {"probabilities": np.exp(model.log_prob(X)).tolist(), "later": later.tolist()}
    if model._input_names():
        X = with_columns(X)
        with warnings.catch_warnings():  # The kept f_inputs has no blind model, and says so.
            warnings.filterwarnings("ignore", ".*looks ahead without inputs")
            later = model.predict_next(X[3:4], 3)
        return {"probabilities": np.exp(model.log_prob(X)).tolist(), "later": later.tolist()}
    stream = model.filter()
    for symbol in X[-1]:
        stream.update(symbol)
    numbers = {
        "probabilities": np.exp(model.log_prob(X)),
        "next": model.predict_next(X[3]),
        "later": model.predict_next(X[2], steps=3),
        "streamed": stream.predict_next(),
        "state": model.transform(X)[-1],
    }
    if hasattr(model, "divergence_"):
        numbers["divergence"] = np.array([model.divergence_, model.divergence_error_])
    if isinstance(model, BinnedHMM):
        numbers["bins"] = model.discretize(np.tile([[0], [1], [2], [9]], len(model.edges))).codes
    return {name: values.tolist() for name, values in numbers.items()}


if __name__ == "__main__":
    (FOLDER / f"v{VERSION}").mkdir(parents=True, exist_ok=True)
    for name, model in (zoo() | input_zoo() | driven_zoo() | controlled_zoo() | vector_zoo()).items():
        path = FOLDER / f"v{VERSION}" / f"{name}.psrf"
        if not path.exists():
            model.save(path)
            expected = {"labels": ascii(list(getattr(model, "alphabet_", []))), "numbers": behaviour(model)}
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
