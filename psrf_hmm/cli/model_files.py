"""Opening a model file of any kind, and saying what is in it."""

import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import psrf_hmm as ph
from psrf_hmm.adapters import load_torch_file
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.flags import F, Group, TrustPickle, flag_of, refuse_for_vectors
from psrf_hmm.errors import InputError, StateFunctionError

# The first bytes of a pickle, and of joblib's bzip2, xz, lzma and lz4 files. No data file starts so.
_PICKLE_STARTS = (b"\x80", b"BZh", b"\xfd7zXZ", b"]\0\0", b'\x04"M\x18')
_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


@dataclass(frozen=True)
class ModelFile(Group):
    """A command's MODEL, and the flags that it may take to open it."""

    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="Ours, .pomdp, JSON, or a pickle.")]
    f: F = None
    trust_pickle: TrustPickle = False

    def open(self, terminates: bool | None = None, **for_symbols: Any) -> Any:
        """Return the model, and refuse flags that it has no use for."""
        model = open_model(self.model_file, self.trust_pickle, self.f)
        if isinstance(model, ph.VectorModel):
            refuse_for_vectors(terminates=terminates, **for_symbols, f=not functions_of(model) and self.f)
        elif terminates and not model.terminates_:
            raise InputError(f"{self.model_file} is endless, so it has no ends. Leave out --terminates.")
        return model


def open_model(path: Path, trust_pickle: bool, f: str | None = None, **conversion: Any) -> Any:
    """Return the model in a file. ``conversion`` holds arguments for from_hmmlearn or from_pomegranate."""

    def allow(kind: str, *names: str) -> None:
        for name in conversion.keys() - names:
            raise InputError(f"{flag_of(name)} does not apply, as {path} is {kind}. Leave it out.")

    with path.open("rb") as stream:
        start = stream.read(1000)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        allow("pomegranate 0.x JSON", "alphabet", "drop_ends", "normalize")
        return ph.from_pomegranate(path, **conversion)
    found = _object_in(path, start, trust_pickle, f)
    if isinstance(found, ph.SequenceModel | ph.VectorModel):
        model = getattr(found, "model_", found)
        is_binned = "bins" in conversion and isinstance(model, ph.VectorHMM)
        allow("neither an hmmlearn nor a pomegranate model", *("bins", "alphabet") * is_binned)
        return _binned(model, conversion) if is_binned else model
    libraries = {kind.__module__.partition(".")[0] for kind in type(found).__mro__}
    if "pomegranate" in libraries:
        return ph.from_pomegranate(found, **conversion)
    if "hmmlearn" not in libraries:
        raise InputError(f"{path} holds a {type(found).__name__}. Pickle an hmmlearn or pomegranate model.")
    allow("an hmmlearn model, which has no ends", "alphabet", "bins", "normalize")
    return ph.from_hmmlearn(found, **conversion)


def _object_in(path: Path, start: bytes, trust_pickle: bool, f: str | None) -> Any:
    """Return what a file with these first bytes holds. A pickle is opened only on trust."""
    import joblib

    if path.suffix.lower() == ".pomdp":
        return ph.read_pomdp(path)
    with suppress(zlib.error):
        start = zlib.decompressobj(_ZLIB_OR_GZIP).decompress(start, 1)
    is_zip, is_pickle = start.startswith(b"PK"), start.startswith(_PICKLE_STARTS)
    if not (b"/data.pkl" in start if is_zip else is_pickle or path.suffix in _PICKLE_SUFFIXES):
        try:
            return ph.load(path)
        except StateFunctionError:  # --f is parsed only if the file needs it, since it has other uses too.
            if f is None:
                raise
            return ph.load(path, f=parse_f(f))
    if not trust_pickle:
        raise InputError(f"{path} is a pickle, which can run any code. If you trust it, pass --trust-pickle.")
    try:
        return (load_torch_file if is_zip else joblib.load)(path)
    except Exception as error:  # A pickle may raise anything.
        raise InputError(
            f"{path} cannot be unpickled ({type(error).__name__}: {error}). Check that the file is whole, "
            "and that the library that wrote it is installed."
        ) from None


def _binned(hmm: Any, conversion: dict[str, Any]) -> Any:
    """Return a ``VectorHMM`` in bins. If it has one channel, that is remembered as the column of symbols."""
    from psrf_hmm.storage.records import remembering

    reading = dict(getattr(hmm, "_reading", {}))
    columns = reading.pop("columns", [])
    reading = reading | {"symbol_column": columns[0]} if len(columns) == 1 else {}
    return remembering(hmm.binned(**conversion), reading)


def functions_of(model: Any) -> dict[str, str]:
    """Return the functions that drive an HMM, by the names of their arguments."""
    parts = "start", "transition", "emission"
    terms = {part: getattr(getattr(model, f"{part}_effects", None), "terms", None) for part in parts}
    terms["emission"] = getattr(model, "emission_terms", terms["emission"])
    return {f"{part}_f": own.text for part, own in terms.items() if own is not None}


def columns_of(model: Any) -> dict[str, Any]:
    """Return the columns of a model of vectors by name. Each has its channel, or None if this is no HMM."""
    found = {place: channel for channel in getattr(model, "_bases", ()) for place in channel.columns}
    names = getattr(model, "columns", None) or range(model.n_features_in_)
    return {str(name): found.get(place) for place, name in enumerate(names)}


def state_means(hmm: Any) -> dict[str, Any]:
    """Return each state's mean of each column or, for categories, its probability of each label."""
    found: dict[str, Any] = {}
    for place, (name, channel) in enumerate(columns_of(hmm).items()):
        if channel.kind == "categorical":
            found |= {f"{name}={each}": channel.probabilities[:, i] for i, each in enumerate(channel.labels)}
        else:
            found[name] = channel.means[:, channel.columns.index(place)]
    return found


def describe_model(model: Any) -> dict[str, Any]:
    """Return the kind of a model and those of its sizes that apply."""
    facts: dict[str, Any] = {"model": type(model).__name__}
    inputs = list(filter(None, model._input_names())) or None
    if isinstance(model, ph.VectorModel):
        columns = columns_of(model)
        facts["n_columns"] = len(columns)
        facts["columns"] = list(columns) if getattr(model, "columns", None) else None
        facts["emissions"] = [channel.kind for channel in columns.values() if channel] or None
        facts["inputs"] = inputs
    else:
        facts["alphabet_size"] = len(model.alphabet_)
        facts["actions"] = model.actions_ and list(model.actions_)
        facts["terminates"] = bool(model.terminates_)
    inner = getattr(model, "joint", model)  # A controlled model wraps one of pairs.
    projection = getattr(inner, "projection", None)
    facts |= {
        **functions_of(model),
        "n_parameters": getattr(model, "n_parameters_", None),
        "n_states": getattr(model, "n_states", None),
        "rank": getattr(model, "rank_", None),
        "order": getattr(inner, "order", None),
        "f": projection and repr(projection.f),
        "columns": facts.get("columns", inputs),
        "n_relevant": projection and getattr(model, "n_relevant_", None),
    }
    known = {name: fact for name, fact in facts.items() if fact is not None}
    return {name: fact.item() if hasattr(fact, "item") else fact for name, fact in known.items()}
