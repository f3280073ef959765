"""Preparing a comparison: naming the models, and giving all the same labels and ``terminates``."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import InputError, InputTypeError, NotFittedError
from psrf_hmm.evaluation.comparison.printing import one_line
from psrf_hmm.evaluation.events import check_model
from psrf_hmm.learning.baselines.boosting import Boosting
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.spectral.learners import PSRF
from psrf_hmm.learning.vectors.estimator import VectorLearner
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import as_rows
from psrf_hmm.sequences.splitting import train_test_split

Model = SequenceModel | VectorModel
Models = Mapping[Any, Model] | Iterable[Model]


def needs_fitting(model: Model) -> bool:
    """Say whether ``model`` is a learner that has not been fitted."""
    if isinstance(model, VectorLearner):
        return not hasattr(model, "model_")
    return isinstance(model, Learner) and not model.__sklearn_is_fitted__()


def name_models(models: Models, vectors: bool = False) -> dict[Hashable, Any]:
    """Return the models by name. Those in a list are named by class, or by settings if two share one."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputTypeError(
            f"models is a {type(models).__name__}. Give a list of models, or a dict from names to models."
        )
    named: dict[Hashable, Any] = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not named:
        raise InputError("There are no models to compare. Give at least one, such as [PSR()].")
    for key, model in named.items():
        check_model(model, f"models[{key!r}]", vectors)
    if isinstance(models, Mapping):
        return named

    classes = Counter(type(model) for model in named.values())
    names = [
        one_line(repr(model))
        if classes[type(model)] > 1 and isinstance(model, Learner | VectorLearner)
        else type(model).__name__
        for model in named.values()
    ]
    return {
        name if names.count(name) == 1 else f"{name} {names[: index + 1].count(name)}": named[index]
        for index, name in enumerate(names)
    }


def check_truth(truth: Any, vectors: bool = False) -> None:
    """Refuse a truth that is not a model, or that is a learner still to be fitted."""
    check_model(truth, "truth", vectors)
    if needs_fitting(truth):
        raise NotFittedError("truth is a learner that has not been fitted. Give the model of the data.")


def boosting_baselines(named: dict[Hashable, SequenceModel]) -> dict[Hashable, SequenceModel]:
    """Return an unfitted baseline for each distinct f of the PSR-f learners, under a name that is free."""
    functions: dict[Hashable, Any] = {}
    for name, model in named.items():
        if isinstance(model, PSRF) and not any(model.f is f or model.f == f for f in functions.values()):
            functions[name] = model.f
    if len(functions) <= 1 and "boosting" not in named:
        return {"boosting": Boosting(*functions.values())}
    return {
        f"boosting on the f of {name}": Boosting(f) for name, f in (functions or {"PSRF()": "auto"}).items()
    }


def common_alphabet(models: Iterable[SequenceModel], data: Iterable[Sequences]) -> Alphabet:
    """Return every label that a model declares or the data holds, in order of first mention."""
    alphabets = [_declared(model, "alphabet") for model in models]
    labels = [label for alphabet in alphabets if alphabet is not None for label in Alphabet(alphabet)]
    labels = [label for label in labels if label is not OTHER]
    labels += [label for sequences in data for label in sequences.alphabet]
    return Alphabet(dict.fromkeys(labels))


def common_terminates(models: Mapping[str, SequenceModel], data: Mapping[str, Sequences]) -> bool:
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
    named: dict[Hashable, SequenceModel],
    train: Any,
    test: Any,
    truth: SequenceModel | None,
    test_fraction: float,
    random_state: Seed,
) -> tuple[Sequences, Sequences]:
    """Return the training set and the test set, which is held out of the first if there is none."""
    train, test = _read(named, train, test, truth)
    if test is None:
        train, test = _split(train, test_fraction, random_state)
    if len(train) == 0 and any(map(needs_fitting, named.values())):
        raise InputError("There are no training sequences, so the learners cannot be fitted. Give more data.")
    return train, test


def _read(
    named: dict[Hashable, SequenceModel], train: Any, test: Any, truth: SequenceModel | None
) -> tuple[Sequences, Sequences | None]:
    """Read the data, and give it the alphabet and the ``terminates`` that all the models share."""
    models = {f"model {name!r}": model for name, model in named.items()}
    if truth is not None:
        check_truth(truth)
        models = {"the truth": truth} | models
    declared = common_alphabet(models.values(), ())
    # Fractions are labels only where an alphabet lists them. Other labels need no declaring.
    has_fractions = any(isinstance(label, float) and not label.is_integer() for label in declared)
    listed = declared if has_fractions else None
    data = {"the training set": as_sequences(train, alphabet=listed)}
    if test is not None:
        data["the test set"] = as_sequences(test, alphabet=listed)
    alphabet = common_alphabet(models.values(), data.values())
    terminates = common_terminates(models, data)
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


def _split(sequences: Sequences, test_fraction: float, random_state: Seed) -> tuple[Sequences, Sequences]:
    train, test = train_test_split(as_rows(sequences), test_fraction, generator(random_state))
    if sequences.terminates and not test.terminates:
        raise InputError(
            "One sequence is most of the data, so no whole one can be held out to score its end. "
            "Give more sequences or a test set, or treat the process as endless."
        )
    return train, test
