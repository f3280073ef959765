"""Stock functions that run another model alongside, and report its predictions or its state."""

import reprlib
from collections.abc import Iterable
from functools import reduce
from typing import Any, Self

import numpy as np

from psrf_hmm.arrays import Floats, Indices, frozen
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.kernels import features
from psrf_hmm.kernels.features import CANCELLATION, PADDING, SMALLEST_PROBABILITY, FeatureProgram
from psrf_hmm.kernels.simd.rows import padded
from psrf_hmm.limits import check_memory
from psrf_hmm.sequences.alphabet import Alphabet
from psrf_hmm.sequences.convert import as_sequences, as_strings
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.programs import one_instruction
from psrf_hmm.state.rows import refuse_inputs
from psrf_hmm.state.stock.base import Labelled
from psrf_hmm.storage.labels import describe_labels
from psrf_hmm.storage.records import Fields, Record, Writer

_EXTRA_STEPS_AVERAGED = 32


class _FromModel(Labelled):
    """Runs a model along the history. It copies a linear model's arrays, and keeps any other model whole."""

    alphabet: Alphabet
    readout: Floats

    def __init__(self, model: Any) -> None:
        if not all(hasattr(model, name) for name in ("initial_state", "next_distribution", "advance")):
            raise InputTypeError(
                f"{type(self).__name__} needs a SequenceModel, and got a {type(model).__name__}. Convert "
                "other libraries' models with from_hmmlearn or from_pomegranate."
            )
        refuse_inputs(model._input_names(), f"The model in {type(self).__name__}")
        self.alphabet = Alphabet(model.alphabet_)
        self.model_name = type(model).__name__
        form = model._linear_form()
        # Keep a learner's fitted model, so that fitting the learner again does not change f.
        self.model: Any = getattr(model, "model_", model) if form is None else None
        if form is None:
            return
        self.mass_scale = float(np.abs(form.mass).max())
        self.mass = frozen(form.mass / self.mass_scale)
        self.operators = frozen(form.operators)
        self.start = frozen(form.start / (form.start @ self.mass))
        # f restarts from an average over time, which gives weight to every state that the model can reach.
        any_symbol, states = self.operators.sum(axis=0), [self.start]
        for _ in range(len(self.start) + _EXTRA_STEPS_AVERAGED):
            states.append(self._normalised(states[-1] @ any_symbol, self.start))
        self.average = frozen(np.mean(states, axis=0))

    def initial(self) -> Any:
        return super().initial() if self.model is None else self.model.initial_state()

    def update(self, state: Any, symbol: Any) -> Any:
        if self.model is None:
            return super().update(state, symbol)
        code = self._code(symbol)
        for origin in (state, self.model.initial_state()):
            if code < len(self.alphabet) and self.model.next_distribution(origin)[code] > 0:
                return self.model.advance(origin, self.alphabet[code])
        return self.model.initial_state()

    def value(self, state: Any) -> Floats:
        return super().value(state) if self.model is None else state

    def bind(self, sequences: Sequences) -> Self:
        alphabet = as_sequences(sequences).alphabet
        if alphabet and not any(label in self.alphabet for label in alphabet):
            raise InputError(
                f"{self!r} knows the labels {reprlib.repr(list(self.alphabet))}, and none of the data's, "
                f"{reprlib.repr(list(alphabet))}. Give its model the data's labels as ",
                Argument("alphabet", ...),
                ".",
            )
        return self

    def _normalised(self, state: Floats, otherwise: Floats) -> Floats:
        probability = state @ self.mass
        possible = probability > max(CANCELLATION * np.abs(state).sum(), SMALLEST_PROBABILITY)
        return state / probability if possible else otherwise

    def _is_compiled(self) -> bool:
        return self.model is None

    def _compile(self) -> FeatureProgram:
        n_values, size = self.readout.shape
        n_bytes = 24 * (len(self.alphabet) + 1) * (size + PADDING) * (size + 1)
        check_memory(n_bytes, f"The operators of {self!r}", "Use a model with fewer states.")
        rows = [self.mass, np.ones(size)]
        for operator in (*self.operators, np.zeros((size, size))):  # The last is for unknown labels.
            # A symbol that is impossible is read from the average state instead.
            rows += [self._normalised(self.average @ operator, self.average), operator]
        numbers = [padded(matrix) for matrix in (self.readout.T, np.vstack(rows))]
        first = self.readout @ self.start, self.start, np.zeros(size)
        start = np.hstack([padded(row[None], PADDING)[0] for row in first])
        return one_instruction(features.LINEAR, size, n_values, start, *numbers)

    def _to_record(self, writer: Writer) -> Fields:
        fields: Fields = {"model_name": self.model_name, "model": None, "linear": None}
        if self.model is not None:
            return fields | {"model": writer.record(self.model)}
        names = "start", "operators", "mass", "mass_scale", "average", "readout"
        arrays = {name: getattr(self, name) for name in names}
        return fields | {"linear": {"alphabet": describe_labels(self.alphabet), **arrays}}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        name = record.value("model_name", str)
        extra = {"tests": tuple(record.labels("tests"))} if issubclass(cls, Predictions) else {}
        if record.has("model"):  # The constructor refuses whatever is not a model of symbols.
            return cls(record.part("model").build(), **extra)._with(model_name=name)
        linear = record.part("linear")
        alphabet, start = linear.alphabet(), linear.array("start", None)
        k = len(start)
        m = len(extra["tests"]) if extra else k
        linear.require(k and m, "start or tests are empty")
        shapes = {
            "operators": (len(alphabet), k, k),
            "mass": (k,),
            "average": (k,),
            "readout": (m, k),
        }
        arrays = {field: frozen(linear.array(field, *shape)) for field, shape in shapes.items()}
        # The constructor needs the model, and only its arrays were saved.
        f = object.__new__(cls)._with(alphabet=alphabet, model_name=name, model=None, **extra)
        return f._with(start=frozen(start), mass_scale=linear.number("mass_scale"), **arrays)


class Predictions(_FromModel):
    """The probability that a model gives to each test coming next: P(test | history).

    Symbols are matched to the model's by label. After one that the model finds impossible, or does not
    know, the model forgets what came before it.

    Parameters
    ----------
    model : SequenceModel
        Any model or fitted learner.
    tests : list of sequences of labels
        One for each column.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> sticky = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[1, 0], [0, 1]], alphabet="ab")
    >>> Predictions(sticky, [["a"], ["a", "b"]])("ba")
    array([0.9 , 0.09])
    """

    _record_kind = "predictions"

    def __init__(self, model: Any, tests: Iterable[Iterable[Any]]) -> None:
        super().__init__(model)
        coded = as_strings(tests, self.alphabet)
        if not coded:
            raise InputError("tests is empty. List at least one sequence, such as [[0], [0, 1]].")
        self.tests = tuple(tuple(self.alphabet[code] for code in test) for test in coded)
        if self.model is None:
            rows = [reduce(lambda w, code: self.operators[code] @ w, test[::-1], self.mass) for test in coded]
            self.readout = frozen(rows)

    def value(self, state: Any) -> Floats:
        if (model := self.model) is None:
            return super().value(state)
        probabilities = np.ones(len(self.tests))
        for column, test in enumerate(self.tests):
            ahead = state
            for step, label in enumerate(test, start=1):
                probabilities[column] *= model.next_distribution(ahead)[self.alphabet.code(label)]
                if probabilities[column] == 0 or step == len(test):
                    break
                ahead = model.advance(ahead, label)
        return probabilities

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"P({', '.join(map(str, self.tests[column]))} next)" for column in columns.tolist()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{self.model_name}>, {reprlib.repr([list(t) for t in self.tests])})"

    def _to_record(self, writer: Writer) -> Fields:
        return super()._to_record(writer) | {"tests": describe_labels(self.tests)}


class Belief(_FromModel):
    """An HMM's probability for each hidden state being the one that emits next, given the history.

    An HMM that terminates has one more column, last, for having ended. Symbols are matched to the HMM's by
    label. After one that it finds impossible, or does not know, it forgets what came before it.

    Parameters
    ----------
    hmm : HMM
        Or a fitted learner of one. Any other model whose state is a vector gives that vector.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> sticky = ph.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[1, 0], [0, 1]], alphabet="ab")
    >>> Belief(sticky)("ab")
    array([0.1, 0.9])
    """

    _record_kind = "belief"

    def __init__(self, hmm: Any) -> None:
        super().__init__(hmm)
        if self.model is None:
            self.readout = frozen(np.eye(len(self.start)) / self.mass_scale)
            return
        state = self.model.initial_state()
        if not isinstance(state, np.ndarray) or state.ndim != 1 or state.dtype.kind != "f":
            raise InputTypeError(
                f"Belief needs an HMM, or a model whose state is an array of floats, and a {self.model_name} "
                "is neither. Use Predictions(model, tests), which takes any model."
            )

    def _entry_names(self, columns: Indices) -> list[str]:
        return [f"belief in state {column}" for column in columns.tolist()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(<{self.model_name}>)"
