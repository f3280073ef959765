"""What a comparison does differently for models of vectors: reading and splitting rows, and scoring them."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from psrf_hmm.arrays import Indices, Seed, generator
from psrf_hmm.errors import InputError, InputTypeError, warn
from psrf_hmm.evaluation.comparison.preparation import check_truth, needs_fitting
from psrf_hmm.evaluation.comparison.scoring import Scores, Units
from psrf_hmm.evaluation.comparison.timing import WARM_UP_STEPS, Stopwatch
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.readers.tables.grid import listed
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import held_out_tails
from psrf_hmm.sequences.vectors import Rows, read_rows


def are_of_vectors(named: Mapping[Hashable, Any], truth: Any) -> bool:
    """Say whether the models are of vectors, and refuse a mix with models of symbols."""
    models = {f"model {name!r}": model for name, model in named.items()}
    if truth is not None:
        check_truth(truth, vectors=True)
        models["the truth"] = truth
    vectors = [who for who, model in models.items() if isinstance(model, VectorModel)]
    if vectors and (symbols := [who for who in models if who not in vectors]):
        raise InputTypeError(
            f"Cannot compare models of vectors ({', '.join(vectors)}) with models of symbols "
            f"({', '.join(symbols)}): they predict different things. Compare each kind by itself."
        )
    return bool(vectors)


def prepare_rows(
    named: Mapping[Hashable, Any], train: Any, test: Any, test_fraction: float, random_state: Seed
) -> tuple[Rows, Rows]:
    """Return the training set and the test set, which is held out of the first if there is none."""
    if isinstance(train, Sequences) or isinstance(test, Sequences):
        raise InputTypeError(
            "Sequences hold symbols, and these are models of vectors. Give an array or a DataFrame with a "
            "row for each step, or a list of those."
        )
    learners = list(filter(needs_fitting, named.values()))
    if not isinstance(train, Rows):
        train = read_rows(train, name="train")
    if test is None:
        train, test = _split(train, test_fraction, generator(random_state))
    else:
        width = train.rows.shape[1] if len(train.rows) else None
        test = read_rows(test, columns=train.names, n_features=width, name="test")
    if learners and not len(train.rows):
        raise InputError("There are no training steps, so the learners cannot be fitted. Give more data.")
    return train, _without_new_categories(test, train, learners) if learners else test


def _split(data: Rows, test_fraction: float, rng: np.random.Generator) -> tuple[Rows, Rows]:
    starts, lengths = data.offsets[:-1], np.diff(data.offsets)
    if len(data.rows) < 2:
        raise InputError("The data holds under two steps, too few to split. Give more, or a test set.")
    tails = held_out_tails(lengths, False, test_fraction, rng)[1]
    return _pieces(data, starts, lengths - tails), _pieces(data, starts + lengths - tails, tails)


def _pieces(data: Rows, starts: Indices, lengths: Indices) -> Rows:
    return data._pieces(starts[lengths > 0], lengths[lengths > 0], np.flatnonzero(lengths))


def first_rows(data: Rows) -> Rows:
    """Return a few rows as one sequence, to warm up on."""
    return _pieces(data, data.offsets[:1], np.minimum(data.offsets[-1:], WARM_UP_STEPS))


def _without_new_categories(test: Rows, train: Rows, learners: list[Any]) -> Rows:
    """Blank the categories that no learner can know, which would otherwise fail them all."""
    for place, name in enumerate(train.names or range(train.rows.shape[1])):
        kinds = [getattr(learner, "emissions", None) for learner in learners]
        kinds = [kind.get(name, kind.get(place)) if isinstance(kind, Mapping) else kind for kind in kinds]
        if place not in train.labels and "categorical" not in kinds:
            continue
        cells = pd.Series(test.column(place))
        is_new = (cells.notna() & ~cells.isin(train.column(place))).to_numpy()
        if is_new.any():
            warn(
                f"The column {name!r} has categories in the test set alone: "
                f"{listed(cells[is_new].unique().tolist())}. Their {is_new.sum():,} cells count as missing."
            )
            test = test._with(rows=test.rows.copy())
            test.rows[is_new, place] = np.nan
    return test


class HeldOutRows(Units):
    """A test set of vectors. A step at which nothing was seen is not counted."""

    def __init__(self, data: Rows) -> None:
        self.data, self._table = data, data.table()
        scored = ~np.asarray(np.isnan(data.rows).all(axis=1))
        if not scored.any():
            raise InputError("The test set holds no value to predict. Give more data, or a test set.")
        lengths = np.diff(data.offsets)
        super().__init__(scored, lengths[lengths > 0])

    def warm_up(self, model: VectorModel) -> None:
        model._step_log_probs(first_rows(self.data).table(), None)

    def score(self, model: VectorModel) -> Scores:
        with Stopwatch() as watch:
            log_probs = model._step_log_probs(self._table, np.diff(self.data.offsets))
        if np.isnan(log_probs).any():
            raise InputError("The model's likelihood is NaN, so it is unstable on the test set.")
        return self._scores(-log_probs, watch.seconds)._replace(measure=self._measure(model))

    def _measure(self, model: VectorModel) -> str:
        """Say which columns a model gives densities of, and which probabilities."""
        model = getattr(model, "model_", model)
        order = list(self.data.names or range(model.n_features_in_))
        names = (self.data.names and getattr(model, "columns", None)) or order
        counted = {
            place
            for channel in getattr(model, "channels", ())
            if not channel.kind.startswith("gaussian")
            for place in channel.columns
        }
        groups = {
            "densities": [name for place, name in enumerate(names) if place not in counted],
            "probabilities": [names[place] for place in counted],
        }
        return " and ".join(
            f"{what} of column{'s' * (len(group) > 1)} {', '.join(map(repr, sorted(group, key=order.index)))}"
            for what, group in groups.items()
            if group
        )
