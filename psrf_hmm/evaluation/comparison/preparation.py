"""Preparing a comparison: naming the models, and reading and splitting the data so that it suits them all."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import InputError, InputTypeError, NotFittedError
from psrf_hmm.evaluation.comparison.printing import one_line
from psrf_hmm.evaluation.events import Data, check_model, without_new_categories
from psrf_hmm.learning.baselines.boosting import Boosting
from psrf_hmm.learning.estimator import BaseLearner
from psrf_hmm.learning.spectral.learners import PSRF
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.driven.rows import columns_but, first_table, with_inputs
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import as_rows
from psrf_hmm.sequences.splitting import train_test_split
from psrf_hmm.sequences.vectors import Rows, read_rows

Model = SequenceModel | VectorModel
Models = Mapping[Any, Model] | Iterable[Model]


def needs_fitting(model: Model) -> bool:
    """Say whether ``model`` is a learner that has not been fitted."""
    return isinstance(model, BaseLearner) and not model.__sklearn_is_fitted__()


def name_models(models: Models, by_settings: bool = False) -> dict[Hashable, Any]:
    """Return the models by name. Those in a list are named by class, or by settings if two share one."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputTypeError(
            f"models is a {type(models).__name__}. Give a list of models, or a dict from names to models."
        )
    named: dict[Hashable, Any] = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not named:
        raise InputError("There are no models to compare. Give at least one, such as [PSR()].")
    for key, model in named.items():
        check_model(model, f"models[{key!r}]", vectors=True)
    if isinstance(models, Mapping):
        return named

    classes = Counter(type(model) for model in named.values())
    names = [
        one_line(repr(model))
        if (by_settings or classes[type(model)] > 1) and isinstance(model, BaseLearner)
        else type(model).__name__
        for model in named.values()
    ]
    return {
        name if names.count(name) == 1 else f"{name} {names[: index + 1].count(name)}": named[index]
        for index, name in enumerate(names)
    }


def boosting_baselines(named: dict[Hashable, SequenceModel]) -> dict[Hashable, SequenceModel]:
    """Return an unfitted baseline for each distinct f of the PSR-f learners, under a name that is free."""
    if any(isinstance(model, VectorModel) for model in named.values()):
        raise InputError("boosting=True adds a model of symbols, and these are of vectors. Leave it out.")
    functions: dict[Hashable, Any] = {}
    for name, model in named.items():
        if isinstance(model, PSRF) and not any(model.f is f or model.f == f for f in functions.values()):
            functions[name] = model.f
    if len(functions) <= 1 and "boosting" not in named:
        return {"boosting": Boosting(*functions.values())}
    return {
        f"boosting on the f of {name}": Boosting(f) for name, f in (functions or {"PSRF()": "auto"}).items()
    }


def _common_terminates(models: Mapping[str, SequenceModel], data: Mapping[str, Sequences]) -> bool:
    """Return whether sequences end, and refuse models and data that disagree. Errors name them by key."""
    claims = {who: _declared(model, "terminates") for who, model in models.items()}
    claims |= {who: sequences.terminates for who, sequences in data.items()}
    ending = [who for who, claim in claims.items() if claim]
    endless = [who for who, claim in claims.items() if claim is not None and not claim]
    if ending and endless:
        raise InputError(
            f"Cannot compare terminating ({', '.join(ending)}) with endless ({', '.join(endless)}): only the "
            "first kind pays for predicting where a sequence ends. Give all the same `terminates`; "
            "Sequences.with_terminates sets it on data, and from_pomegranate(drop_ends=True) makes a "
            "model endless."
        )
    return bool(ending)


def _declared(model: SequenceModel, setting: str) -> Any:
    return getattr(model, setting if needs_fitting(model) else f"{setting}_")


def prepare_data(
    named: dict[Hashable, Any], train: Any, test: Any, truth: Any, test_fraction: float, random_state: Seed
) -> tuple[Data, Data]:
    """Return the training set and the test set, which is held out of the first if there is none."""
    models = {f"model {name!r}": model for name, model in named.items()}
    if truth is not None:
        check_model(truth, "truth", vectors=True)
        if needs_fitting(truth):
            raise NotFittedError("truth is a learner that has not been fitted. Give the model of the data.")
        models = {"the truth": truth} | models
    vectors = [who for who, model in models.items() if isinstance(model, VectorModel)]
    if vectors and (symbols := [who for who in models if who not in vectors]):
        raise InputTypeError(
            f"Cannot compare models of vectors ({', '.join(vectors)}) with models of symbols "
            f"({', '.join(symbols)}): they predict different things. Compare each kind by itself."
        )
    train, test = _read_rows(models.values(), train, test) if vectors else _read_symbols(models, train, test)
    if test is None:
        terminates = train.terminates
        train, test = train_test_split(as_rows(train), test_fraction, generator(random_state))
        if terminates and not test.terminates:
            raise InputError(
                "One sequence is most of the data, so no whole one can be held out to score its end. "
                "Give more sequences or a test set, or treat the process as endless."
            )
    learners = list(filter(needs_fitting, named.values()))
    if learners and not (train.offsets[-1] or (train.terminates and len(train))):
        raise InputError("There are no training sequences, so the learners cannot be fitted. Give more data.")
    if vectors and learners:
        test = without_new_categories(test, dict(_categories(train, learners)))
    return train, test


def _read_rows(models: Iterable[Any], train: Any, test: Any) -> tuple[Rows, Rows | None]:
    """Read the data, and find the training set's columns in the test set. Inputs keep their types."""
    if isinstance(train, Sequences) or isinstance(test, Sequences):
        raise InputTypeError(
            "Sequences hold symbols, and these are models of vectors. Give an array or a DataFrame with a "
            "row for each step, or a list of those."
        )
    inputs = [name for model in models for name in model._input_names() if name]
    rows = read_rows(train, None, columns_but(train, filter(partial(_is_time, train), inputs)), name="train")
    width = rows.rows.shape[1] if len(rows.rows) else None
    if test is not None:
        test = with_inputs(
            read_rows(test, None, rows.names, n_features=width, name="test"), test, inputs, "test"
        )
    return with_inputs(rows, train, inputs, "train"), test


def _is_time(X: Any, name: str) -> bool:
    dtypes = getattr(first_table(X), "dtypes", {})
    return name in dtypes and dtypes[name].kind in "mM"


def _categories(train: Rows, learners: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield the place and values of each column that some learner reads as categories."""
    for place, name in enumerate(train.columns):
        kinds = [getattr(learner, "emissions", None) for learner in learners]
        kinds = [kind.get(name, kind.get(place)) if isinstance(kind, Mapping) else kind for kind in kinds]
        if place in train.labels or "categorical" in kinds:
            yield place, train.column(place)


def _read_symbols(models: dict[str, Any], train: Any, test: Any) -> tuple[Sequences, Sequences | None]:
    """Read the data, and give it the alphabet and the ``terminates`` that all the models share."""
    alphabets = [_declared(model, "alphabet") for model in models.values()]
    labels = [label for alphabet in alphabets if alphabet is not None for label in Alphabet(alphabet)]
    declared = dict.fromkeys(label for label in labels if label is not OTHER)
    # Fractions are labels only where an alphabet lists them. Other labels need no declaring.
    has_fractions = any(isinstance(label, float) and not label.is_integer() for label in declared)
    allowed = declared if has_fractions else None
    data = {"the training set": as_sequences(train, alphabet=allowed)}
    if test is not None:
        data["the test set"] = as_sequences(test, alphabet=allowed)
    alphabet = Alphabet(declared | {label: None for each in data.values() for label in each.alphabet})
    terminates = _common_terminates(models, data)
    data = {part: sequences.recode(alphabet).with_terminates(terminates) for part, sequences in data.items()}
    data = _with_common_actions(models.values(), data)
    return data["the training set"], data.get("the test set")


def _with_common_actions(models: Iterable[SequenceModel], data: dict[str, Sequences]) -> dict[str, Sequences]:
    """Give the data every action that it or a model has, so that a learner can score one it never saw."""
    taken = {part: each._actions for part, each in data.items() if each._actions is not None}
    if not taken:
        return data
    for part in [part for part, each in data.items() if part not in taken and len(each.codes)]:
        raise InputError(f"There are actions in {next(iter(taken))}, and none in {part}. Give them to both.")
    alphabets = [model.actions_ or () for model in models if not needs_fitting(model)]
    alphabets += [actions.alphabet for actions in taken.values()]
    known = Alphabet(dict.fromkeys(action for alphabet in alphabets for action in alphabet))
    return data | {part: data[part]._with(_actions=actions.recode(known)) for part, actions in taken.items()}
