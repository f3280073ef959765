"""What the commands do differently for models of vectors, whose files have a step a row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import psrf_hmm as ph
from psrf_hmm.cli.flags import flag_of
from psrf_hmm.cli.layout import Layout
from psrf_hmm.cli.learners import Settings, names_vector_learner
from psrf_hmm.cli.output import Style, csv_text, free, json_text, print_rows
from psrf_hmm.errors import Argument, InputError

if TYPE_CHECKING:
    from psrf_hmm.readers.channels import Channels

_KINDS = ("gaussian", "poisson", "bernoulli", "categorical")
_LAYOUT = ("id_column", "order_column", "columns", "header", "date_format", "missing")


def wants_vectors(file: Path, layout: Layout, learners: Sequence[str], settings: Settings) -> bool:
    """Say whether the flags ask for a model of vectors, or the file can only be meant for one."""
    if (
        settings.emissions is not None
        or settings.covariance_type is not None
        or names_vector_learner(learners)
    ):
        return True
    from psrf_hmm.readers.files import holds_marks

    return layout.given().keys() <= {"columns"} and holds_marks(file)


def refuse_flags(**flags: Any) -> None:
    """Refuse any of these flags, which are for symbols, that was given."""
    for name, value in flags.items():
        if value:
            raise typer.BadParameter("it has no effect on a model of vectors.", param_hint=flag_of(name))


def read_steps(file: Path, layout: Layout, model: Any = None) -> "Channels":
    """Return the steps of a file. A model that names its columns gets those."""
    from psrf_hmm.readers.channels import ChannelOptions, read_channels

    refuse_flags(**{name: True for name in layout.given() if name not in _LAYOUT})
    options = ChannelOptions(**layout.for_readers())
    names = {str(name): name for name in getattr(model, "columns", None) or ()}
    if not names:
        return read_channels(file, options)
    as_text = [
        str(model.columns[channel.column])
        for channel in model.channels
        if not getattr(channel, "is_numeric", True)
    ]
    try:
        steps = read_channels(file, replace(options, columns=layout.columns or list(names)), as_text)
    except InputError as error:
        if layout.columns or Argument("columns", ...) not in error.parts:
            raise
        raise InputError(
            f"The model needs one column of each of the names {', '.join(map(repr, names))}. Give a header "
            f"that has them in {file}."
        ) from None
    spelled = {text.casefold(): name for text, name in names.items()}
    frame = steps.frame.rename(columns=lambda text: names.get(text, spelled.get(text.casefold(), text)))
    return steps._replace(frame=frame)


def emissions_of(text: str | None, steps: "Channels", truth: Any = None) -> dict[str, str]:
    """Return each column's kind. A kind by itself is for the columns of numbers that are not named."""
    from psrf_hmm.readers.tables.grid import place_of

    names, kinds, named = list(steps.kinds), dict(steps.kinds), {}
    numbers = [name for name in names if kinds[name] == "gaussian"]
    numbers = numbers or [name for name in names if kinds[name] != "categorical"]
    for channel in (
        getattr(truth, "channels", ()) if len(names) == getattr(truth, "n_features_in_", 0) else ()
    ):
        for place in channel.columns:
            kinds[(truth.columns or names)[place]] = channel.kind.removesuffix("_mixture")
    for part in [] if text is None else text.split(","):
        column, _, typed = map(str.strip, part.rpartition("="))
        if (kind := typed.lower()) not in _KINDS:
            raise typer.BadParameter(
                f"{typed!r} is not one of {', '.join(_KINDS)}. Give one of those, or COLUMN=KIND,...",
                param_hint="--emissions",
            )
        if column:
            named[names[place_of(column, names, "emissions")]] = kind
        else:
            kinds |= dict.fromkeys(numbers, kind)
    for name, kind in named.items():
        if steps.kinds[name] == "categorical" != kind:
            raise InputError(f"The column {name!r} holds text, so it cannot be {kind}. Make it categorical.")
    return kinds | named


def describe_steps(steps: "Channels") -> dict[str, Any]:
    """Return the counts that show how a file was read."""
    return {
        "n_sequences": len(steps.lengths),
        "n_steps": len(steps.frame),
        "n_missing": int(steps.frame.isna().to_numpy().sum()),
        "columns": list(steps.frame),
    }


def _names(model: Any) -> list[str]:
    return list(map(str, getattr(model, "columns", None) or range(model.n_features_in_)))


def _channels(model: Any) -> list[Any]:
    """Return the channel of each column, which is None unless the model is an HMM."""
    found = {place: channel for channel in getattr(model, "channels", ()) for place in channel.columns}
    return [found.get(place) for place in range(model.n_features_in_)]


def describe_vectors(model: Any) -> dict[str, Any]:
    """Return the kind of a model and those of its sizes that apply."""
    facts = {
        "model": type(model).__name__,
        "n_columns": model.n_features_in_,
        "columns": _names(model) if getattr(model, "columns", None) else None,
        "emissions": [channel.kind for channel in _channels(model) if channel] or None,
        "n_parameters": getattr(model, "n_parameters_", None),
        "n_states": getattr(model, "n_states_", None),
        "rank": getattr(model, "rank_", None),
    }
    return {name: fact for name, fact in facts.items() if fact is not None}


def _expectations(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield each state's mean of each column or, for categories, its probability of each label."""
    for name, channel, means in zip(_names(model), _channels(model), model.means.T, strict=True):
        if channel.kind == "categorical":
            yield from zip(
                (f"{name}={label}" for label in channel.labels), channel.probabilities.T, strict=True
            )
        else:
            yield name, means


def describe_states(model: Any) -> dict[str, list[Any]]:
    """Return the parameters of an HMM, each with an entry for each state."""
    if not isinstance(model, ph.VectorHMM):
        return {}
    facts = {"states": list(model.states), "start": model.start.tolist()}
    facts |= {f"from {name}": row.tolist() for name, row in zip(model.states, model.transitions, strict=True)}
    facts |= {f"mean {name}": means.tolist() for name, means in _expectations(model)}
    spreads = model.covariances.diagonal(axis1=1, axis2=2).T ** 0.5
    for name, channel, spread in zip(_names(model), _channels(model), spreads, strict=True):
        if channel.kind.startswith("gaussian"):
            facts[f"sd {name}"] = spread.tolist()
    return facts


def columns_read(model: Any, steps: "Channels") -> list[Any]:
    """Return the file's columns in the order in which the model has them."""
    return list(getattr(model, "columns", None) or steps.frame)


def expected_row(model: Any, history: Any, ahead: int = 1) -> list[Any]:
    """Return the forecast of each column, which for categories is the likeliest label."""
    if not isinstance(model, ph.VectorHMM):
        return list(model.forecast(history, ahead)[-1].tolist())
    belief = model.forecast_states(history, ahead)[-1]
    return [
        channel.labels[(belief @ channel.probabilities).argmax()] if channel.kind == "categorical" else mean
        for channel, mean in zip(_channels(model), (belief @ model.means).tolist(), strict=True)
    ]


def print_forecasts(style: Style, model: Any, steps: "Channels | None", ahead: int) -> None:
    """Print the expected rows after each sequence or, without any, at the start of one."""
    import numpy as np

    histories: list[Any] = [()] if steps is None else steps.sequences()
    if isinstance(model, ph.VectorHMM):
        names, columns = zip(*_expectations(model), strict=True)
        forecasts = [model.forecast_states(each, ahead) @ np.transpose(columns) for each in histories]
    else:
        names = tuple(_names(model) if steps is None else steps.frame)
        forecasts = [model.forecast(each, ahead) for each in histories]
    rows = [
        (number, step, *row)
        for number, forecast in enumerate(forecasts, start=1)
        for step, row in enumerate(forecast.tolist(), start=1)
    ]
    print_rows(style, [free("sequence", names), free("ahead", names), *names], rows, steps and steps.ids)


def sampled_text(style: Style, model: Any, n: int, length: int | None, seed: int) -> str:
    """Return sequences as JSON, or else as the CSV that ``fit`` reads."""
    import numpy as np
    import pandas as pd

    from psrf_hmm.limits import check_memory

    if not hasattr(model, "sample"):
        raise InputError(f"A {type(model).__name__} has no distribution to draw from. Use predict.")
    if length is None:
        raise InputError("A model of vectors never ends a sequence. Give --length.")
    check_memory(200 * n * length * (model.n_features_in_ + 1), "Writing the sample", "Lower -n or --length.")
    rng, names = np.random.default_rng(seed), _names(model)
    frame = pd.concat([pd.DataFrame(model.sample(length, random_state=rng)) for _ in range(n)])
    frame.columns = names
    for name, channel in zip(names, _channels(model), strict=True):
        if channel and channel.kind in _KINDS[1:] and frame[name].dtype == float and not any(frame[name] % 1):
            frame[name] = frame[name].astype(np.int64)
    frame.insert(0, free("sequence", names), np.repeat(np.arange(1, n + 1), length))
    if style is Style.JSON:
        return json_text(frame.to_dict("records"), indent=2)
    return csv_text([list(frame), *frame.itertuples(index=False)])
