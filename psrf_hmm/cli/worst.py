"""The sequences that a model finds most surprising, each with the event at fault."""

from typing import TYPE_CHECKING, Any, NamedTuple

import psrf_hmm as ph
from psrf_hmm.cli import vectors

if TYPE_CHECKING:
    from psrf_hmm.arrays import Flags, Floats, Indices
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.readers.channels import Channels
    from psrf_hmm.sequences.ragged import Sequences

Table = tuple[list[str], list[tuple[Any, ...]]]  # Headings, and rows that begin with a sequence's number.


class _Fault(NamedTuple):
    """A sequence and its most surprising event. Both ``sequence`` and ``step`` count from 1."""

    sequence: int
    n_events: int
    log_loss: float
    step: int
    surprise: float


def _faults(log_probs: "Floats", scored: "Flags", sizes: "Indices", n: int) -> list[_Fault]:
    """Rank sequences of ``sizes`` positions by their loss per scored event, and keep the ``n`` highest."""
    import numpy as np

    owners, starts = np.repeat(np.arange(len(sizes)), sizes)[scored], np.cumsum(sizes) - sizes
    counts = np.bincount(owners, minlength=len(sizes))
    losses = np.bincount(owners, -log_probs[scored], len(sizes)) / np.maximum(counts, 1)
    order = np.argsort(-losses, kind="stable")
    surprises, faults = np.where(scored, 0.0 - log_probs, -np.inf), []
    for index in order[counts[order] > 0][:n].tolist():
        own = surprises[starts[index] : starts[index] + sizes[index]]
        step = int(own.argmax()) + 1
        faults.append(_Fault(index + 1, int(counts[index]), float(losses[index]), step, float(own.max())))
    return faults


def worst_of_symbols(model: "SequenceModel", sequences: "Sequences", n: int) -> Table:
    """Return the ``n`` worst sequences, with the symbol at fault and the likeliest one in its place."""
    import numpy as np

    sequences = model._read(sequences, None)
    events, labels = sequences.events(), (*model.alphabet_, ph.END)
    scored = (events >= 0) & (events < len(model.alphabet_) + model._scores_ends(sequences))
    faults = _faults(model._event_log_probs(sequences), scored, sequences.lengths + 1, n)
    rows = []
    if faults:
        chosen = sequences[[fault.sequence - 1 for fault in faults]]
        positions = chosen.offsets[:-1] + np.arange(len(chosen)) + [fault.step - 1 for fault in faults]
        blocks = model._distribution_blocks(chosen, model._block_size)
        likeliest = np.hstack([(block.argmax(axis=1), block.max(axis=1)) for block in blocks])[:, positions]
        for fault, seen, guess, chance in zip(faults, chosen.events()[positions], *likeliest, strict=True):
            rows.append((*fault, labels[seen], labels[int(guess)], float(chance)))
    return [*_Fault._fields, "symbol", "expected", "expected_probability"], rows


def worst_of_vectors(model: Any, steps: "Channels", n: int) -> Table:
    """Return the ``n`` worst sequences, with the row at fault and the forecast of it."""
    log_probs = model._step_log_probs(steps.frame, steps.lengths)
    scored, sequences = steps.frame.notna().any(axis=1).to_numpy(), steps.sequences()
    names, rows = vectors.columns_read(model, steps), []
    for fault in _faults(log_probs, scored, steps.lengths, n):
        frame = sequences[fault.sequence - 1]
        seen = frame[names].iloc[[fault.step - 1]].astype(object)
        expected = vectors.expected_row(model, frame.iloc[: fault.step - 1])
        rows.append((*fault, *seen.where(seen.notna(), None).iloc[0], *expected))
    return [*_Fault._fields, *(f"{kind} {name}" for kind in ("seen", "expected") for name in names)], rows
