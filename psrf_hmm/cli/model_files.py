"""Opening a model file of any kind, and saying what is in it."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.adapters import load_torch_file
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.flags import F, Group, TrustPickle, flag_of, refuse_for_vectors, with_flags
from psrf_hmm.errors import Argument, InputError, InputTypeError, StateFunctionError

# The first bytes of a pickle, and of joblib's bzip2, xz, lzma and lz4 files. No data file starts so.
_PICKLE_STARTS = (b"\x80", b"BZh", b"\xfd7zXZ", b"]\0\0", b'\x04"M\x18')
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")
_CONVERSION_FLAGS = ("--alphabet", "--bins", "--drop-ends", "--normalize")


@dataclass(frozen=True)
class ModelFile(Group):
    """A command's MODEL, and the flags that it may take to open it."""

    model_file: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="A model file, a .pomdp file, pomegranate 0.x JSON, or a pickle."
        ),
    ]
    f: F = None
    trust_pickle: TrustPickle = False

    def open(self, terminates: bool | None = None, **for_symbols: Any) -> Any:
        """Return the model, and refuse flags that it has no use for."""
        model = open_model(self.model_file, self.trust_pickle, self.f)
        if isinstance(model, ph.VectorModel):
            refuse_for_vectors(terminates=terminates, **for_symbols, f=not functions_of(model) and self.f)
        elif terminates and not model.terminates_:
            raise InputError(
                f"{self.model_file} is endless, so it cannot score ends. Leave out --terminates."
            )
        return model


def open_model(path: Path, trust_pickle: bool, f: str | None = None) -> Any:
    """Return the model in a file, for a command that has none of the flags of ``convert``."""
    try:
        return read_model(path, trust_pickle, f, {})
    except (InputError, InputTypeError) as error:
        named = {flag_of(part.name) for part in error.parts if isinstance(part, Argument)}
        if flags := [flag for flag in _CONVERSION_FLAGS if flag in named]:
            raise InputError(
                f"{with_flags(error, flags)} Run psrf-hmm convert first, which takes {', '.join(flags)}."
            ) from None
        raise


def read_model(path: Path, trust_pickle: bool, f: str | None, conversion: dict[str, Any]) -> Any:
    """Return the model in a file. ``conversion`` holds arguments for from_hmmlearn or from_pomegranate."""
    if path.suffix.lower() == ".pomdp":
        _refuse(conversion, path, "a POMDP")
        return ph.read_pomdp(path)
    with path.open("rb") as stream:
        start = stream.read(1000)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        _refuse(conversion.keys() & {"bins"}, path, "pomegranate 0.x JSON")
        return ph.from_pomegranate(path, **conversion)
    if unpickle := _unpickler(path, start):
        return _adopted(_unpickled(unpickle, path, trust_pickle), path, conversion)
    try:
        model = ph.load(path)
    except StateFunctionError:  # --f is parsed only if the file needs it, since it has other uses too.
        if f is None:
            raise
        model = ph.load(path, f=parse_f(f))
    return _binned(model, path, conversion, "neither an hmmlearn nor a pomegranate model")


def _binned(model: Any, path: Path, conversion: dict[str, Any], kind: str) -> Any:
    """Return a model of ours, in bins if it is a ``VectorHMM`` and those are given. Nothing else applies."""
    if "bins" in conversion and isinstance(model, ph.VectorHMM):
        _refuse(conversion.keys() - {"bins", "alphabet"}, path, kind)
        from psrf_hmm.storage.records import remembering

        reading = dict(getattr(model, "_reading", {}))  # Its one channel becomes the column of symbols.
        channel, *others = reading.pop("columns", [None])
        is_read = channel is not None and not others
        return remembering(
            model.binned(**conversion), reading | {"symbol_column": channel} if is_read else {}
        )
    _refuse(conversion, path, kind)
    return model


def _unpickler(path: Path, start: bytes) -> Callable[[Path], Any] | None:
    """Return the function that would unpickle a file with these first bytes, if it is a pickle."""
    if start.startswith(b"PK"):
        return load_torch_file if b"/data.pkl" in start else None
    import joblib

    with suppress(zlib.error):
        start = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(start, 1)
    return joblib.load if start.startswith(_PICKLE_STARTS) or path.suffix in _PICKLE_SUFFIXES else None


def _unpickled(unpickle: Callable[[Path], Any], path: Path, trust_pickle: bool) -> Any:
    if not trust_pickle:
        raise InputError(
            f"{path} looks like a pickle or joblib file, and opening one can run any code. If you trust its "
            "source, pass --trust-pickle."
        )
    try:
        return unpickle(path)
    except Exception as error:  # A pickle may raise anything.
        raise InputError(
            f"{path} cannot be unpickled ({type(error).__name__}: {error}). Check that the file is whole, "
            "and that the library that wrote it is installed."
        ) from None


def _adopted(found: Any, path: Path, conversion: dict[str, Any]) -> Any:
    if isinstance(found, ph.SequenceModel | ph.VectorModel):
        return _binned(getattr(found, "model_", found), path, conversion, "already a model of psrf-hmm")
    libraries = {kind.__module__.partition(".")[0] for kind in type(found).__mro__}
    if "pomegranate" in libraries:
        return ph.from_pomegranate(found, **conversion)
    if "hmmlearn" in libraries:
        _refuse(conversion.keys() & {"drop_ends"}, path, "an hmmlearn model, which has no ends")
        return ph.from_hmmlearn(found, **conversion)
    raise InputError(
        f"{path} holds a {type(found).__name__}. Pickle the hmmlearn or pomegranate model by itself."
    )


def _refuse(arguments: Any, path: Path, kind: str) -> None:
    for name in arguments:
        raise InputError(f"{flag_of(name)} does not apply, as {path} is {kind}. Leave it out.")


def functions_of(model: Any) -> dict[str, str]:
    """Return the functions that drive an HMM, by the names of their arguments."""
    effects = {
        f"{part}_f": getattr(model, f"{part}_effects", None) for part in ("start", "transition", "emission")
    }
    terms = {name: own and own.terms for name, own in effects.items()}
    terms["emission_f"] = getattr(model, "emission_terms", terms["emission_f"])
    return {name: own.text for name, own in terms.items() if own is not None}


def columns_of(model: Any) -> dict[str, Any]:
    """Return the columns of a model of vectors by name. Each has its channel, or None if this is no HMM."""
    found = {place: channel for channel in getattr(model, "_bases", ()) for place in channel.columns}
    names = getattr(model, "columns", None) or range(model.n_features_in_)
    return {str(name): found.get(place) for place, name in enumerate(names)}


def state_means(hmm: Any, channels: Any = None) -> dict[str, Any]:
    """Return each state's mean of each column or, for categories, its probability of each label.

    ``channels`` may take the place of the model's own.
    """
    found: dict[str, Any] = {}
    for place, (name, channel) in enumerate(columns_of(hmm).items()):
        channel = next((each for each in channels or () if place in each.columns), channel)
        if channel.kind == "categorical":
            found |= dict(
                zip((f"{name}={each}" for each in channel.labels), channel.probabilities.T, strict=True)
            )
        else:
            found[name] = channel.means[:, channel.columns.index(place)]
    return found


def describe_model(model: Any) -> dict[str, Any]:
    """Return the kind of a model and those of its sizes that apply."""
    from psrf_hmm.state.rows import UNLISTED

    facts: dict[str, Any] = {"model": type(model).__name__}
    if isinstance(model, ph.VectorModel):
        columns = columns_of(model)
        facts["n_columns"] = len(columns)
        facts["columns"] = list(columns) if getattr(model, "columns", None) else None
        facts["emissions"] = [channel.kind for channel in columns.values() if channel] or None
        facts["inputs"], inputs = list(filter(None, model._input_names())) or None, []
    else:
        facts["alphabet_size"] = len(model.alphabet_)
        facts["actions"] = model.actions_ and list(model.actions_)
        facts["terminates"] = bool(model.terminates_)
        inputs = [name for name in model._input_names() if name != UNLISTED]
    inner = getattr(model, "joint", model)  # A controlled model wraps one of pairs.
    projection = getattr(inner, "projection", None)
    facts |= {
        **functions_of(model),
        "n_parameters": getattr(model, "n_parameters_", None),
        "n_states": getattr(model, "n_states", None),
        "rank": getattr(model, "rank_", None),
        "order": getattr(inner, "order", None),
        "f": projection and repr(projection.f),
        "columns": inputs or facts.get("columns"),
        "n_relevant": projection and getattr(model, "n_relevant_", None),
    }
    known = {name: fact for name, fact in facts.items() if fact is not None}
    return {name: fact.item() if hasattr(fact, "item") else fact for name, fact in known.items()}
