"""Preparing a comparison: naming the models, and reading and splitting the data so that it suits them all."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

from psrf_hmm.adapters.oracle import imported
from psrf_hmm.arrays import Seed, generator
from psrf_hmm.errors import Argument, InputError, InputTypeError, NotFittedError
from psrf_hmm.evaluation.comparison.cells import Cells
from psrf_hmm.evaluation.comparison.printing import one_line
from psrf_hmm.evaluation.events import check_model, without_new_categories
from psrf_hmm.learning.estimator import BaseLearner
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.driven.rows import columns_but, first_table, with_inputs
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet
from psrf_hmm.sequences.convert import as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.repeats import as_rows
from psrf_hmm.sequences.splitting import train_test_split
from psrf_hmm.sequences.vectors import Rows, read_rows

Models = Mapping[Any, Any] | Iterable[Any]
Named = dict[Hashable, Any]


class Setup(NamedTuple):
    """The models by name, the data that suits them all, and any truth and cells."""

    named: Named
    train: Any = None
    test: Any = None
    truth: Any = None
    cells: Cells | None = None


def needs_fitting(model: Any) -> bool:
    """Say whether ``model`` is a learner that has not been fitted."""
    return isinstance(model, BaseLearner) and not model.__sklearn_is_fitted__()


def name_models(models: Models, by_settings: bool = False) -> Named:
    """Return the models by name. Those in a list are named by class, or by settings if two share one."""
    if isinstance(models, str) or not isinstance(models, Iterable):
        raise InputTypeError(
            f"models is a {type(models).__name__}. Give a list of models, or a dict of them."
        )
    if not (named := dict(models if isinstance(models, Mapping) else enumerate(models))):
        raise InputError("There are no models to compare. Give at least one, such as [PSR()].")
    if isinstance(models, Mapping):
        return named
    classes = Counter(map(type, named.values()))
    detailed = [
        isinstance(each, BaseLearner) and by_settings + classes[type(each)] > 1 for each in named.values()
    ]
    names = [one_line(repr(each)) if detailed[at] else type(each).__name__ for at, each in named.items()]
    numbers = [f" {names[: at + 1].count(name)}" * (names.count(name) > 1) for at, name in enumerate(names)]
    return {names[at] + numbers[at]: model for at, model in named.items()}


def prepare(named: Named, train: Any, test: Any, truth: Any, bins: Any, held_out: float, seed: Seed) -> Setup:
    """Read the data. If there is no test set, the share ``held_out`` of the training set becomes one."""
    if bins is not None:
        truth = imported(truth, drop_ends=True)
        named = {name: imported(model, drop_ends=True) for name, model in named.items()}
    models = ({} if truth is None else {"the truth": truth}) | {
        f"model {name!r}": named[name] for name in named
    }
    for who, model in models.items():
        check_model(model, who, vectors=True)
    if needs_fitting(truth):
        raise NotFittedError("truth is a learner that has not been fitted. Give the model of the data.")
    vectors = {who: model for who, model in models.items() if isinstance(model, VectorModel)}
    if bins is None and vectors and (symbols := [who for who in models if who not in vectors]):
        raise InputTypeError(
            f"Models of vectors ({', '.join(vectors)}) and of symbols ({', '.join(symbols)}) are unlike. "
            "To score them all on the same cells, give the measurements, and ",
            Argument("bins", 8, "call compare(models, train, test, bins=8)"),
        )
    if bins is None and not vectors:
        train, test = _read_symbols(models, train, test)
    else:
        train, test = _read_rows(vectors.values(), train, test, bins is not None)
        if _common_terminates(models, {}):
            train, test = train.with_terminates(True), None if test is None else test.with_terminates(True)
    if test is None:
        terminates = train.terminates
        train, test = train_test_split(as_rows(train), held_out, generator(seed))
        if terminates and not test.terminates:
            raise InputError(
                "One sequence is most of the data, so no whole one can be held out to score its end. "
                "Give more sequences or a test set, or treat the process as endless."
            )
    learners = list(filter(needs_fitting, named.values()))
    if learners and not (train.offsets[-1] or (train.terminates and len(train))):
        raise InputError("There are no training sequences, so the learners cannot be fitted. Give more data.")
    if bins is None and not (vectors and learners):
        return Setup(named, train, test, truth)
    known = dict(_categories(train, learners if bins is None else list(models.values())))
    cells = None if bins is None else Cells(train, bins, known, truth)
    return Setup(named, train, without_new_categories(test, known), truth, cells)


def _common_terminates(models: Mapping[str, Any], data: Mapping[str, Sequences]) -> bool:
    """Return whether sequences end, and refuse models and data that disagree. Errors name them by key."""
    claims = {who: _declared(model, "terminates") for who, model in models.items()}
    claims |= {who: sequences.terminates for who, sequences in data.items()}
    ending, endless = ([who for who, claim in claims.items() if claim == flag] for flag in (True, False))
    if ending and endless:
        raise InputError(
            f"Cannot compare terminating ({', '.join(ending)}) with endless ({', '.join(endless)}): only the "
            "first kind pays for predicting ends. Give all the same `terminates`; Sequences.with_terminates "
            "sets it on data, and from_pomegranate(drop_ends=True) makes a model endless."
        )
    return bool(ending)


def _declared(model: Any, setting: str) -> Any:
    return isinstance(model, SequenceModel) and getattr(model, setting + "_" * (not needs_fitting(model)))


def _read_rows(models: Iterable[Any], train: Any, test: Any, is_binned: bool) -> tuple[Rows, Rows | None]:
    """Read the data, and find the training set's columns in the test set. No input is a time or is binned."""
    inputs = [name for model in models for name in model._input_names() if name]
    types = getattr(first_table(train), "dtypes", {})
    apart = [name for name in inputs if is_binned or (name in types and types[name].kind in "mM")]
    rows = read_rows(train, None, columns_but(train, apart), name="train")
    if test is not None:
        width = rows.rows.shape[1] if len(rows.rows) else None
        read = read_rows(test, None, rows.names, n_features=width, name="test")
        test = with_inputs(read, test, inputs, "test")
    return with_inputs(rows, train, inputs, "train"), test


def _categories(train: Rows, models: list[Any]) -> Iterator[tuple[int, Any]]:
    """Yield the place and values of each column that some model reads as categories."""
    kinds = [getattr(model, "emissions", None) for model in filter(needs_fitting, models)]
    for model in (getattr(model, "model_", model) for model in models if not needs_fitting(model)):
        names = (train.names and getattr(model, "columns", None)) or range(len(train.columns))
        places = getattr(model, "_labels" if isinstance(model, VectorModel) else "categories", ())
        kinds.append({name: "categorical" for place, name in enumerate(names) if place in places})
    for place, name in enumerate(train.columns):
        own = [kind.get(name, kind.get(place)) if isinstance(kind, Mapping) else kind for kind in kinds]
        if place in train.labels or "categorical" in own:
            yield place, train.column(place)


def _read_symbols(models: dict[str, Any], train: Any, test: Any) -> tuple[Sequences, Sequences | None]:
    """Read the data, and give it the alphabet, the ``terminates`` and the actions that the models share."""
    alphabets = (
        Alphabet(own) for model in models.values() if (own := _declared(model, "alphabet")) is not None
    )
    declared = dict.fromkeys(label for alphabet in alphabets for label in alphabet if label is not OTHER)
    # Fractions are labels only where an alphabet lists them. Other labels need no declaring.
    allowed = declared if any(isinstance(label, float) for label in declared) else None
    parts = {"the training set": train} | ({} if test is None else {"the test set": test})
    data = {part: as_sequences(given, alphabet=allowed) for part, given in parts.items()}
    alphabet = Alphabet(declared | {label: None for each in data.values() for label in each.alphabet})
    terminates = _common_terminates(models, data)
    data = {part: sequences.recode(alphabet).with_terminates(terminates) for part, sequences in data.items()}
    if taken := {part: each._actions for part, each in data.items() if each._actions is not None}:
        for part in (part for part, each in data.items() if part not in taken and len(each.codes)):
            raise InputError(
                f"There are actions in {next(iter(taken))}, and none in {part}. Give them to both."
            )
        # A learner must be able to score an action that it never saw.
        known = [model.actions_ or () for model in models.values() if not needs_fitting(model)]
        actions = Alphabet(dict.fromkeys(chain(*known, *(each.alphabet for each in taken.values()))))
        data |= {part: data[part]._with(_actions=each.recode(actions)) for part, each in taken.items()}
    return data["the training set"], data.get("the test set")
