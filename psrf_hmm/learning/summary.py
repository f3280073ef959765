"""What a fitted learner's summary adds to its model's: the data, and what was given and what was chosen."""

from collections.abc import Iterator, Sequence
from inspect import signature
from numbers import Real
from typing import Any

from psrf_hmm.arrays import Floats
from psrf_hmm.models.summary.contents import in_a_line, model_sections
from psrf_hmm.models.summary.layout import Section, Summary
from psrf_hmm.models.summary.parts_of_f import closed_form_with_f, read_out
from psrf_hmm.models.summary.wording import counted, largest, listed, percent, shortened
from psrf_hmm.sequences.repeats import Census

_VALUE_LENGTH = 60
_SHOWN_ELSEWHERE = ("alphabet", "states", "terminates", "n_jobs")


def summarise_learner(learner: Any) -> Summary:
    """Return the summary of a learner of symbols or of vectors."""
    model, census = learner._fitted_model(), learner._census_
    columns = () if census is None else (*census.inputs, *census.attributes)
    data = data_section(census, model)
    if n_short := getattr(learner, "_n_short_", 0):
        data = data._replace(
            rows=[*data.rows, ["too short", f"{n_short:,.6g} no longer than the lags, which add nothing"]]
        )
    sections = [*model_sections(model, columns), data, _settings(learner, model)]
    return Summary(type(learner).__name__, sections)


def members_section(
    title: str, headings: Sequence[str], names: Any, shares: Floats, learners: Any
) -> Section:
    """Return a table of learners, such as one for each class. ``headings`` are for the names and shares."""
    shown, left_out = largest(shares, "other")
    rows = []
    for i in sorted(shown):
        census = learners[i]._census_
        size = ["", ""] if census is None else [f"{census.n_sequences:,}", f"{census.n_steps:,}"]
        rows.append([shortened(names[i]), percent(shares[i]), *size, in_a_line(learners[i].model_)])
    steps = "symbols" if hasattr(learners[0], "alphabet_") else "rows"
    return Section(title, rows, [*headings, "sequences", steps, "model"], "<>>>", left_out)


def data_section(census: Census | None, model: Any) -> Section:
    """Return the section on the data from which ``model`` was learned."""
    return Section("Data", [] if census is None else list(_data(census, model)))


def _data(census: Census, model: Any) -> Iterator[list[str]]:
    if not census.n_sequences:
        yield ["source", "the exact statistics of an oracle"]
        return
    has_symbols = hasattr(model, "alphabet_")
    weight = "" if census.weight == census.n_sequences else f", of total weight {census.weight:,.6g}"
    yield ["sequences", f"{census.n_sequences:,}{weight}"]
    missing = f", of which {census.n_missing:,} not observed"
    missing = missing if has_symbols else f", with {counted(census.n_missing, 'missing value')}"
    yield ["symbols" if has_symbols else "rows", f"{census.n_steps:,}" + missing * (census.n_missing > 0)]
    if census.n_sequences > 1:
        mean = f"{census.n_steps / census.n_sequences:,.1f} on average"
        low, high = census.lengths or (0, None)
        spread = mean if high is None else f"all {low:,}" if low == high else f"{low:,} to {high:,}, {mean}"
        yield ["lengths", spread]
    for name, columns in (("inputs", census.inputs), ("attributes", census.attributes)):
        if columns:
            yield [name, listed(columns)]
    if census.has_actions:
        yield ["actions", "ignored" if model.actions_ is None else "one before each symbol"]


def _settings(learner: Any, model: Any) -> Section:
    """List the sizes that were fitted, and whichever other arguments differ from their defaults."""
    defaults = {name: each.default for name, each in signature(type(learner)).parameters.items()}
    fitted, stated, chosen = vars(learner), [], []
    for name in (name for name in defaults if name in (learner._given_ or {})):
        given = learner._given_[name]
        is_automatic, found = isinstance(given, str) and given == "auto", fitted.get(f"{name}_")
        is_default = given is defaults[name] or (isinstance(given, str | Real) and given == defaults[name])
        if name == "f" and is_automatic:
            is_used = found and _uses_f(model)
            chosen.append(f"f of {counted(len(found._terms()), 'term')}" if is_used else "no f (none helped)")
        elif name == "f" and given is not None and not _uses_f(model):
            stated.append(f"f={_value(given)} (unused)")
        elif isinstance(found, Real) and is_automatic:
            source = _source_of_states(learner._given_, model) if name == "n_states" else ""
            (stated if source else chosen).append(f"{name}={_value(found)}{source}")
        elif isinstance(found, Real):
            stated.append(f"{name}={_value(given)}" + f" (fitted as {_value(found)})" * (found != given))
        elif name not in _SHOWN_ELSEWHERE and not is_default:
            stated.append(f"{name}={_value(given)}")
    smoothing = fitted.get("smoothing_") or {name: fitted.get(f"{name}_") for name in ("ridge", "floor")}
    lists = {
        "given": stated,
        "chosen": chosen,
        "smoothing": [f"{name}={_value(value)}" for name, value in smoothing.items() if value],
    }
    rows = [[how, ", ".join(settings)] for how, settings in lists.items() if settings]
    notes = []
    if "components_" in fitted:
        notes.append("The sizes and the smoothing are those of the spectral closed form, before refinement.")
    if "converged_" in fitted:
        updates = counted(fitted["n_iter_"], "update")
        stopped = f"EM had not converged after {updates}. Raise max_iter."
        notes.append(f"EM converged after {updates}." if fitted["converged_"] else stopped)
    return Section("Settings", rows, notes=notes)


def _uses_f(model: Any) -> bool:
    return not hasattr(model, "alphabet_") or bool(closed_form_with_f(model) or read_out(model))


def _source_of_states(given: dict[str, Any], model: Any) -> str:
    """Return a remark on what fixed the number of states, or nothing if the learner chose it."""
    if not isinstance(given.get("init"), str):
        return " (that of init)"
    is_named = given.get("states") is not None or list(model.states) != list(range(model.n_states))
    return " (one for each name)" * is_named


def _value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, dict) and any(hasattr(each, "rvs") for each in value.values()):
        value = {key: _value(each) for key, each in value.items()}
    value = getattr(value, "name", value) if hasattr(value, "rvs") else value  # One of scipy.stats.
    text = value if isinstance(value, str | Real) else getattr(value, "__name__", None) or repr(value)
    return shortened(" ".join(str(text).split()), _VALUE_LENGTH)
