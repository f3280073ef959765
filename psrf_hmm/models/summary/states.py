"""What the hidden states of an HMM mean: how long the chain stays in each, and what each emits."""

from collections.abc import Iterator
from itertools import islice, product
from typing import Any

import numpy as np

from psrf_hmm.models.emissions.distributions.parametric import Parametric
from psrf_hmm.models.summary.layout import Section
from psrf_hmm.models.summary.wording import MOST_ROWS, largest, left_out, likeliest, percent, shortened

_MOST_COLUMNS = 12
_MEANING = "Share is of all steps, in the long run. Dwell is the mean number of steps in one visit."


def symbol_states(hmm: Any) -> Iterator[Section]:
    """Yield the sections of an ``HMM``."""
    chain, shown = _chain(hmm)
    yield chain
    rows = [[shortened(hmm.states[i]), likeliest(hmm.alphabet_, hmm.emissions[i], 5)] for i in shown]
    yield Section("Typical emissions", rows, ["state", "likeliest symbols"])


def effects_of_f(hmm: Any) -> Iterator[Section]:
    """Yield what an f does to the start, to the transitions and to the symbols."""
    for part in ("start", "transition", "emission"):
        if (effects := getattr(hmm, f"{part}_effects", None)) is None:
            continue
        names, sources = effects.terms.names, ["(start)"] if part == "start" else hmm.states
        outcomes = hmm.alphabet_ if part == "emission" else [*hmm.states, "(end)"]
        if effects.tables is not None:
            cells = product(np.argsort(-effects.terms.means, kind="stable"), range(len(sources)))
            found: Any = ((i, [], at, likeliest(outcomes, effects.tables[at, i])) for at, i in cells)
            headings, align, total = ["state", "cell", "likeliest"], "", len(names) * len(sources)
        else:
            places, slopes = np.argwhere(effects.coefficients), effects.coefficients
            found = ((i, [shortened(outcomes[j])], at, f"{slopes[i, j, at]:.4g}") for i, j, at in places)
            headings, align, total = ["state", "outcome", "term", "change in log-odds"], "<<<>", len(places)
        shown = islice(found, MOST_ROWS)
        rows = [[shortened(sources[i]), *to, shortened(names[at], 40), text] for i, to, at, text in shown]
        notes = [f"{part}_f is {shortened(effects.terms.text, 160)}. The other tables have typical chances."]
        notes += left_out(total - len(rows), "row")
        yield Section(f"What f does to the {part}{'s' * (part != 'start')}", rows, headings, align, notes)


def controlled_states(hmm: Any) -> Iterator[Section]:
    """Yield the sections of a ``ControlledHMM``."""
    chain, shown = _chain(hmm)
    yield chain._replace(title="Hidden states, if every action is equally likely")
    rows = []
    for i, action in islice(product(shown, range(len(hmm.actions_))), MOST_ROWS):
        moves = likeliest(hmm.states, hmm.transitions[action, i], 2)
        emitted = likeliest(hmm.alphabet_, hmm.observations[action, i], 3)
        rows.append([shortened(hmm.states[i]), shortened(hmm.actions_[action]), moves, emitted])
    notes = left_out(hmm.n_states * len(hmm.actions_) - len(rows), "row")
    headings = ["state", "action", "leads from this state to", "emits on reaching this state"]
    yield Section("What the actions do", rows, headings, notes=notes)


def vector_states(hmm: Any) -> Iterator[Section]:
    """Yield the sections of a ``VectorHMM``."""
    chain, shown = _chain(hmm)
    yield chain
    places = range(min(hmm.n_features_in_, _MOST_COLUMNS))
    owners = {place: channel for channel in hmm._bases for place in channel.columns}
    names = [f"column {place}" if hmm.columns is None else shortened(hmm.columns[place]) for place in places]
    cells = [_emitted(owners[place], place, shown) for place in places]
    kinds = [owners[place].kind for place in places]
    has_numbers = bool(set(kinds) - {"categorical", "bernoulli"})
    notes = ["A number is given as its mean ± its standard deviation."] * has_numbers
    notes += ["A column of 0 and 1 is given as the chance of a 1."] * ("bernoulli" in kinds)
    if any(np.isinf(owners[place].full_covariances).any() for place in places):
        notes.append("Where tails are too heavy for those, it is a median ± half the middle 68%.")
    notes += left_out(hmm.n_features_in_ - len(places), "column")
    rows = list(zip((shortened(hmm.states[i]) for i in shown), *cells, strict=True))
    align = "".join("<" if kind == "categorical" else ">" for kind in kinds)
    yield Section("Typical emissions", rows, ["state", *names], "<" + align, notes)
    if terms := getattr(hmm, "emission_terms", None):
        yield from (_regression(hmm, terms, place, names[place], shown) for place in places)
    for place in (place for place in places if isinstance(owners[place], Parametric)):
        fields = owners[place].to_fields()
        rows = [(shortened(hmm.states[i]), *(f"{it[i, 0]:z.4g}" for it in fields.values())) for i in shown]
        title = f"Parameters of {names[place]} ({kinds[place].replace('_', ' ')})"
        yield Section(title, rows, ["state", *fields], "<" + ">" * len(fields))
    for channel in (channel for channel in hmm.channels if channel.kind == "gaussian_mixture"):
        m, own = channel.n_mix, [place for place in places if owners[place] is channel]
        parts = [i * m + j for i in shown[: MOST_ROWS // m + 1] for j in range(min(m, MOST_ROWS))]
        heads = [shortened(hmm.states[i // m]) for i in parts], map(percent, channel.weights.flat[parts])
        rows = list(zip(*heads, *(_emitted(channel._components, place, parts) for place in own), strict=True))
        notes = left_out(channel.weights.size - len(parts), "component")
        headings = ["state", "weight", *(names[place] for place in own)]
        yield Section("Components of the mixture", rows, headings, "<" + ">" * (1 + len(own)), notes)


def _regression(hmm: Any, terms: Any, place: int, name: str, shown: list[int]) -> Section:
    """Return the coefficients of one column, with a row for each term."""
    channel = next(channel for channel in hmm.channels if place in channel.columns)
    labels = [f": {shortened(label)}" for label in getattr(channel.base, "labels", ())[1:]]
    own = list(enumerate(labels)) or [(channel.columns.index(place), "")]
    pairs = list(islice(product(shown, own), _MOST_COLUMNS))
    weights = np.dstack([channel.intercepts, channel.coefficients])
    rows = [
        [shortened(term, 40), *(f"{weights[state, at, row]:z.4g}" for state, (at, _) in pairs)]
        for row, term in enumerate(["constant", *terms.names][: MOST_ROWS + 1])
    ]
    notes = [f"emission_f is {shortened(terms.text, 160)}. Typical emissions are at the mean of its terms."]
    notes += left_out(hmm.n_states * len(own) * (len(terms) + 1) - len(rows) * len(pairs), "coefficient")
    headings = ["term", *(f"state {shortened(hmm.states[state])}{label}" for state, (_, label) in pairs)]
    title = f"{channel.kind.replace('_', ' ').capitalize()} of {name}"
    return Section(title, rows, headings, "<" + ">" * len(pairs), notes)


def _chain(hmm: Any) -> tuple[Section, list[int]]:
    """Return the table of the states with the largest shares, and which states they are."""
    shares = hmm.stationary if hmm.start.any() else hmm.start
    transitions = hmm.transitions.reshape(-1, hmm.n_states, hmm.n_states).mean(axis=0)
    (shown, notes), rows, targets = largest(shares, "state"), [], [*hmm.states, "(end)"]
    for i in (shown := sorted(shown)):
        exits = np.append(transitions[i], 0.0 if hmm.ends is None else hmm.ends[i])
        exits[i] = 0.0  # Their sum is accurate however rare an exit is, unlike 1 less the chance of staying.
        leaving = float(exits.sum())
        dwell = f"{1 / leaving:,.{int(leaving > 0.01)}f}" if leaving >= 1e-9 else "over 1e9"
        figures = percent(hmm.start[i]), percent(shares[i]), dwell if leaving else "for ever"
        rows.append([shortened(hmm.states[i]), *figures, likeliest(targets, exits / (leaving or 1), 3)])
    headings = ["state", "start", "share", "dwell", "leaves for"]
    return Section("Hidden states", rows, headings, "<>>>", [*notes, _MEANING]), shown


def _emitted(channel: Any, place: int, states: list[int]) -> list[str]:
    """Return what each of the states emits in one column."""
    if channel.kind == "categorical":
        return [likeliest(channel.labels, channel.probabilities[i], 3) for i in states]
    column = channel.columns.index(place)
    means = channel.means[states, column]
    if channel.kind == "bernoulli":
        return list(map(percent, means))
    spreads = channel.spreads[states, column]
    # All have the decimals that give the narrowest spread two digits.
    decimals = 1 - int(np.floor(np.log10(spreads[spreads > 0].min()))) if spreads.any() else 7
    is_plain = decimals <= 6 and max(abs(means).max(), spreads.max()) < 1e12
    style = f"z,.{max(decimals, 0)}f" if is_plain else ".6g"
    return [f"{mean:{style}} ± {spread:{style}}" for mean, spread in zip(means, spreads, strict=True)]
