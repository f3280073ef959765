"""``f="auto"``: keeping the stock terms that improve on the plain PSR."""

from collections.abc import Iterator
from copy import deepcopy

import numpy as np

from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.options import Settings
from psrf_hmm.learning.spectral.screening import MOST_COLUMNS, Screen, Screened
from psrf_hmm.learning.spectral.search import LEAST_GAIN, Sample
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted
from psrf_hmm.state.automatic import last_symbol, linear_terms
from psrf_hmm.state.base import StateFunction
from psrf_hmm.state.rows import column_names
from psrf_hmm.state.stock.inputs import Inputs

_N_TRIED = 4
_MOST_INPUTS = 8
_LEAST_GAIN = 0.004  # of the loss; tuning one more model on the same folds gains some of this by chance


def choose_f(method: Method, sample: Sample) -> tuple[StateFunction | None, Settings]:
    """Return a bound f and its settings or, if no term helps on held-out data, None and those of ``PSR``."""
    plain = method.without_f().select(sample, None)
    f, best, width = None, plain, 0
    # Refinement's read-out is given every stock term, and makes better use of them.
    if method.options.refine or not np.isfinite(plain.loss):
        return f, best
    for place, (term, gain, n_columns) in enumerate(_shortlist(method, sample, plain)):
        if f is not None and width + n_columns > MOST_COLUMNS:
            continue
        larger = term if f is None else f + term
        settings = method.add_f(sample, larger, plain)
        if settings.loss < best.loss * (1 - _LEAST_GAIN):
            f, best, width = larger, settings, width + n_columns
        elif place and gain < _LEAST_GAIN:  # It promised little, and the rest promise less.
            break
    return f, best


def _shortlist(method: Method, sample: Sample, plain: Settings) -> list[Screened]:
    """Return the most promising terms. They are screened on the training side of a fold."""
    sequences, train = sample.data.as_one, Weighted(*sample.folds[0][:2])
    model = method.refit(plain, None, *train)
    if model is None:
        return []
    screen = Screen(model, train, deepcopy(sample.rng), method.options.control)
    found = [screen.test(term.bind(sequences)) for term in linear_terms(sequences)]
    found += _input_terms(screen, sequences)
    passed = [each for each in found if each.gain > LEAST_GAIN]
    return sorted(passed, key=lambda each: -each.promise)[:_N_TRIED]


def _input_terms(screen: Screen, sequences: Sequences) -> Iterator[Screened]:
    """Yield the columns that help as one term, and those that help times the last symbol as another."""
    columns = {name: Inputs(name).bind(sequences) for name in column_names(sequences)}
    last = last_symbol(sequences).bind(sequences)
    for make in (lambda term: term, last.__mul__):
        found = {name: screen.test(make(term)) for name, term in columns.items()}
        names = sorted((name for name in found if found[name].gain), key=lambda name: -found[name].promise)
        # A column may seem to help only through the constant in it, so each must add to the better ones.
        best, kept = None, list[str]()
        for name in names[:_MOST_INPUTS]:
            joint = screen.test(make(Inputs([*kept, name]).bind(sequences))) if kept else found[name]
            if best is None or joint.promise > best.promise:
                best, kept = joint, [*kept, name]
        if best is not None:
            yield best
