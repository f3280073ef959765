"""A weighted average of several models' predictions."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.batch import ActionCodes, Future, ParallelBatch
from psrf_hmm.models.drawing import mixed_sampler, run_sampler
from psrf_hmm.models.stepping import BatchedModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.batch import Rows
from psrf_hmm.storage.records import Fields, Record, Writer


class MixtureModel(BatchedModel, SequenceModel):
    """What ``refine=True`` learns: every component reads the history, and their predictions are averaged.

    ``transform`` joins the components' states end to end.

    Attributes
    ----------
    components : mapping of name to SequenceModel
    weights : mapping of name to float
        They are positive, and sum to 1.
    gains : mapping of kind to float
        The nats an event that each kind of component added on held-out data, if that was measured.

    Examples
    --------
    >>> from psrf_hmm import HMM
    >>> coins = {"fair": HMM([1], [[1]], [[0.5, 0.5]]), "bent": HMM([1], [[1]], [[0.9, 0.1]])}
    >>> MixtureModel(coins, {"fair": 0.75, "bent": 0.25}).predict_next([0, 0])
    array([0.6, 0.4])
    """

    _record_kind = "mixture"
    components: Mapping[str, SequenceModel]
    gains: Mapping[str, float]

    def __init__(
        self,
        components: Mapping[str, SequenceModel],
        weights: Mapping[str, float],
        gains: Mapping[str, float] | None = None,
    ) -> None:
        self._models = tuple(components.values())
        self._weights = np.array([weights.get(name, 0.0) for name in components], float)
        if not ((self._weights > 0).all() and abs(self._weights.sum() - 1) < 1e-9):
            raise InputError(f"The weights are {dict(weights)}. Give each component a share of 1, above 0.")
        first = self._models[0]
        self._set(components=dict(components), alphabet_=first._alphabet, terminates_=bool(first.terminates_))
        self._set(gains={kind: float(gain) for kind, gain in (gains or {}).items()})
        if len({(model._alphabet, bool(model.terminates_)) for model in self._models}) > 1:
            raise InputError(
                "The components differ in their alphabet or in whether they end. Give them the same."
            )

    @property
    def weights(self) -> Mapping[str, float]:
        return dict(zip(self.components, self._weights.tolist(), strict=True))

    @property
    def n_parameters_(self) -> int:
        return sum((model.n_parameters_ or 0) + 1 for model in self._models) - 1

    def _input_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for model in self._models for name in model._input_names()))

    def _step_log_probs(self, sequences: Sequences) -> Floats:
        with np.errstate(under="ignore", divide="ignore"):
            parts = np.exp([model._step_log_probs(sequences) for model in self._models])
            return np.log(np.average(parts, axis=0, weights=self._weights))

    def _distribution_blocks(self, sequences: Sequences, size: int) -> Iterator[Floats]:
        each = (model._distribution_blocks(sequences, size) for model in self._models)
        return (np.tensordot(self._weights, blocks, 1) for blocks in zip(*each, strict=True))

    def _states(self, sequences: Sequences) -> Floats:
        return np.hstack([model._states(sequences) for model in self._models])

    def _batch(self, histories: Sequences, rows: Rows) -> ParallelBatch:
        return _MixtureBatch(self, [model._batch(histories, rows) for model in self._models])

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        if len(self._models) == 1:
            return self._models[0]._sample(n, length, prefix, rng)
        if sampler := mixed_sampler(self._batch(prefix, None).parts, self._weights):
            return run_sampler(sampler, self, n, length, rng)
        return super()._sample(n, length, prefix, rng)

    def _count_repairs(self, sequences: Sequences) -> int:
        return max(model._count_repairs(sequences) for model in self._models)

    def __repr__(self) -> str:
        parts = (
            f"{weight:.3f} × {model!r}" for weight, model in zip(self._weights, self._models, strict=True)
        )
        return f"MixtureModel({' + '.join(parts)})"

    def _to_record(self, writer: Writer) -> Fields:
        components = [
            {"name": name, "weight": weight, "model": writer.record(self.components[name])}
            for name, weight in self.weights.items()
        ]
        gains = [{"kind": kind, "gain": gain} for kind, gain in self.gains.items()]
        return {"components": components, "gains": gains}

    @classmethod
    def _from_record(cls, record: Record) -> Self:
        parts = record.parts("components")
        weights = {part.value("name", str): part.number("weight") for part in parts}
        record.require(len(weights) == len(parts), "two components have one name")
        models = [part.part("model").build(SequenceModel) for part in parts]
        gains = record.parts("gains") if record.optional("gains", []) else []
        return cls(
            dict(zip(weights, models, strict=True)),
            weights,
            {part.value("kind", str): part.number("gain") for part in gains},
        )


class _MixtureBatch(ParallelBatch):
    def predict(self, actions: ActionCodes = None) -> Floats:
        parts = np.array([part.predict() for part in self.parts])
        return self.model._weights.dot(parts.reshape(len(parts), -1)).reshape(parts.shape[1:])

    def look_ahead(self, steps: int, future: Future) -> Floats:
        return self.model._weights @ [part.look_ahead(steps, future) for part in self.parts]
