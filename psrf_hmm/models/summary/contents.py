"""What the summary of each kind of model says. All of it comes from what a saved file holds."""

from collections.abc import Iterable, Iterator
from typing import Any

from psrf_hmm.models.summary import parts_of_f, states
from psrf_hmm.models.summary.layout import Section, Summary
from psrf_hmm.models.summary.parts_of_f import kind_of
from psrf_hmm.models.summary.wording import MOST_ROWS, counted, left_out, listed, percent, shortened

_KINDS = {
    "hmm": "hidden Markov model",
    "binned_hmm": "hidden Markov model of binned numbers",
    "driven_hmm": "hidden Markov model that an f drives",
    "automaton": "probabilistic automaton",
    "controlled_hmm": "hidden Markov model with actions",
    "vector_hmm": "hidden Markov model of rows",
    "operator": "linear model with an operator for each symbol",
    "predictive": "predictive state representation",
    "predictive_classes": "predictive state representation, with classes of rare symbols",
    "converted": "predictive state representation, converted exactly",
    "ngram": "n-gram model",
    "mixture": "mixture",
    "tilted": "mixture, corrected by factors that read f",
    "boosted": "mixture, corrected by a read-out with trees",
    "kalman": "linear dynamical system",
    "kernel": "nonlinear filter on random features",
}
_STATES = dict.fromkeys(("hmm", "binned_hmm", "driven_hmm", "automaton"), states.symbol_states)
_STATES |= {"controlled_hmm": states.controlled_states, "vector_hmm": states.vector_states}
_F_LENGTH = 240


def summarise(model: Any) -> Summary:
    """Return the summary of a model of symbols or of vectors."""
    return Summary(type(parts_of_f.informed(model)).__name__, model_sections(model))


def model_sections(model: Any, columns: Iterable[str] = ()) -> Iterator[Section]:
    """Yield what was learned, then the model's form. ``columns`` are those that a learner was offered."""
    kind = kind_of(model)
    yield from parts_of_f.importances(model)
    if kind in _STATES:
        yield from _STATES[kind](model)
        yield from states.effects_of_f(model)
    inner = model.joint if kind == "conditioned" else model
    if kind_of(inner) in ("mixture", "tilted", "boosted"):
        yield _shares(inner)
    if kind == "kalman":
        yield _modes(model)
    facts = _symbol_facts(model, columns) if hasattr(model, "alphabet_") else _vector_facts(model)
    rows = [["kind", in_a_line(model)], *facts]
    if (n_parameters := getattr(model, "n_parameters_", None)) is not None:
        rows.append(["parameters", f"{n_parameters:,}"])
    yield Section("Model", rows)


def in_a_line(model: Any) -> str:
    """Return the kind of a model and its size."""
    kind = kind_of(model)
    if kind == "conditioned":
        return f"{in_a_line(model.joint)}; conditioned on the action"
    if kind not in _KINDS:
        return f"{type(model).__name__}, a model of your own"
    if kind in _STATES:
        size = counted(model.n_states, "state")
    elif hasattr(model, "components"):
        size = counted(len(model.components), "component")
        size += f", {counted(len(model.trees.roots), 'tree')}" if kind == "boosted" else ""
    elif kind == "ngram":
        size = f"order {model.order}"
    elif kind == "operator":
        size = f"dimension {len(model.start):,}"
    elif hasattr(model, "start") and not len(model.start):
        return "linear prediction from f alone"
    else:
        n_relevant = getattr(model, "n_relevant_", 0)
        size = f"rank {model.rank_:,}" + f", of which {n_relevant:,} from f" * (n_relevant > 0)
    return f"{_KINDS[kind]}; {size}"


def _symbol_facts(model: Any, columns: Iterable[str]) -> Iterator[list[str]]:
    yield ["alphabet", f"{counted(len(model._alphabet), 'label')}: {listed(model._alphabet)}"]
    yield ["ends", "predicted, as one more event" if model.terminates_ else "not predicted"]
    if model.actions_ is not None:
        yield ["actions", listed(list(model.actions_))]
    closed_form, read_out = parts_of_f.closed_form_with_f(model), parts_of_f.read_out(model)
    if closed_form:
        yield ["f in the state", shortened(repr(closed_form.projection.f), _F_LENGTH)]
    if read_out:
        yield ["f in the read-out", shortened(repr(read_out.f), _F_LENGTH)]
    yield from parts_of_f.use_of_columns(model, [*columns, *model._input_names()])


def _vector_facts(model: Any) -> Iterator[list[str]]:
    if kind_of(model) != "vector_hmm":
        yield ["columns", f"{model.n_features_in_:,}"]
        if kind_of(model) == "kernel" and model._known is not None:
            yield ["f", counted(len(model._known.scaling.centre), "value") + ", beside the state"]
        return
    by_kind: dict[str, list[Any]] = {}
    for channel in model._bases:
        names = [place if model.columns is None else model.columns[place] for place in channel.columns]
        by_kind.setdefault(channel.kind.replace("_", " "), []).extend(names)
    yield from ([f"{kind} columns", listed(names)] for kind, names in by_kind.items())


def _shares(model: Any) -> Section:
    mixture, rows = getattr(model, "mixture", model), []
    gains, notes = dict(mixture.gains), ["The mixture averages its components' predictions in these shares."]
    for name, share in mixture.weights.items():
        gain = gains.pop(name.rstrip(" 0123456789"), None)  # Several components of one kind are numbered.
        adds = "" if gain is None else f"{gain:z.5f}"
        rows.append([shortened(name), percent(share), adds, in_a_line(mixture.components[name])])
    if not mixture.gains:
        return Section("Shares", [[*r[:2], r[3]] for r in rows], ["component", "share", "model"], "<>", notes)
    notes.append("A kind adds the nats an event that the best mixture without it lost on held-out data.")
    return Section("Shares", rows, ["component", "share", "adds", "model"], "<>>", notes)


def _modes(model: Any) -> Section:
    modes = list(zip(*model.modes(), strict=True))
    rows = [
        [str(number), f"{frequency:.4f}", f"{1 / frequency:,.1f}" if frequency else "none", f"{damping:z.4f}"]
        for number, (frequency, damping, _) in enumerate(modes[:MOST_ROWS])
    ]
    notes = left_out(len(modes) - MOST_ROWS, "mode")
    notes.append("The slowest to decay is first. Frequency is the natural one, in cycles a step.")
    return Section("Modes", rows, ["mode", "frequency", "period", "damping ratio"], "<>>>", notes)
