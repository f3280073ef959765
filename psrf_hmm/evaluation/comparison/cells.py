"""The cells on which a comparison scores models of symbols and of measurements alike."""

from collections.abc import Callable, Iterable
from typing import Any

from psrf_hmm.adapters.oracle import imported
from psrf_hmm.errors import Advice, InputError
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.bins import MOST_CELLS, Bins, bins_of_data
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.vectors import Rows


class Cells:
    """Bins from the training rows alone. ``of`` puts rows into them, with the labels of any ``truth``."""

    def __init__(self, train: Rows, bins: Bins, categories: Iterable[int], truth: Any) -> None:
        self._train = coded = train.with_categories(categories)
        self.alphabet = alphabet = bins_of_data(coded, bins, most=MOST_CELLS)
        self.truth = None
        self.of: Callable[[Rows], Sequences] = lambda rows: alphabet.binned(rows._like(coded))
        if truth is not None:  # An f may have been made from the binned truth.
            self.truth, self.of = self.model_of(truth)

    def model_of(self, model: Any) -> tuple[Any, Callable[[Rows], Sequences]]:
        """Return a fitted model as one of these cells, and the function that bins rows in its labels."""
        fitted = getattr(model, "model_", model)
        if isinstance(model, VectorModel):
            binned = imported(fitted, self._edges_for(fitted))
            return binned, binned.discretize
        # The truth may have more categories than the data, and no edge below a count of 0.
        own, ours = getattr(model.alphabet_, "edges", None), getattr(self.truth, "edges", self.alphabet.edges)
        if own is not None and [*map(list, own)] not in (
            [*map(list, ours)],
            [*map(list, self.alphabet.edges)],
        ):
            remedy = Advice("Give bins=model.alphabet_.edges.", "Give the model of the measurements.")
            raise InputError("A model has bins with other edges than those of the comparison. ", remedy)
        if own is None or {*model.alphabet_} == {*getattr(self.truth, "alphabet_", self.alphabet)}:
            return model, self.of
        source = getattr(fitted, "source", fitted)
        return model, getattr(
            source, "discretize", lambda rows: model.alphabet_.binned(rows._like(self._train))
        )

    def _edges_for(self, model: Any) -> list[Any]:
        """Return the edges in the order of a model's columns, with a count for each of its categories."""
        data, labels = self._train, self._train.labels
        names = (data.names and getattr(model, "columns", None)) or data.columns
        cut = {name: at for at, name in enumerate(data.columns) if len(self.alphabet.edges[at])}
        if len(names) != model.n_features_in_:
            raise InputError(f"A model has {model.n_features_in_} columns, and the data {len(names)}.")
        if lacking := [name for name in cut if name not in names]:
            raise InputError(f"A model does not predict the columns {lacking}. Give None for them in bins.")
        edges = {
            name: labels[at][1:] if at in labels else self.alphabet.edges[at] for name, at in cut.items()
        }
        own = getattr(model, "_labels", ())
        return [2 if at in own and name in cut else edges.get(name) for at, name in enumerate(names)]
