"""The container: a ZIP file with one JSON document, and a member for each array that it mentions."""

import json
import os
import zlib
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np

from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.limits import check_memory
from psrf_hmm.writing import replacing

FilePath = str | os.PathLike[str]

FORMAT, VERSION = "psrf-hmm", 1
_DOCUMENT = "psrf-hmm.json"
_TYPES = {"float64": "<f8", "int64": "<i8", "int32": "<i4"}
# Bytes of memory for each byte in the file: a model copies its arrays, and JSON becomes Python objects.
_ARRAY_GROWTH, _JSON_GROWTH = 6, 40
_FIRST_NAME = 30  # The byte at which a ZIP file names its first member.
# zipfile reports a damaged header with any of these.
_ZIP_FAULTS = (BadZipFile, EOFError, OSError, RuntimeError, OverflowError, UnicodeError, zlib.error)


class Damaged(Exception):
    """What is wrong with the contents of a file. ``load`` adds the file's name and the remedy."""


def as_path(path: FilePath) -> Path:
    """Return ``path`` as a ``Path``, if it can name a file."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path is {path!r}. Give a file name, as a str or a pathlib.Path.")
    if not os.path.basename(path):  # Path would drop a last slash, and so name another file.
        raise InputError(f"path is {os.fspath(path)!r}, which names a folder. Give the name of a file.")
    return Path(path)


def write_archive(path: Path, model: dict[str, Any]) -> None:
    """Write a tree of JSON values and arrays. The same tree always gives the same bytes."""
    arrays: dict[str, np.ndarray] = {}

    def mention(array: np.ndarray) -> dict[str, Any]:
        name = f"arrays/{len(arrays)}"
        arrays[name] = array
        return {"array": name, "type": array.dtype.name, "shape": array.shape}

    document = {"format": FORMAT, "version": VERSION, "model": model}
    text = json.dumps(document, default=mention, allow_nan=False)
    with replacing(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(ZipInfo(_DOCUMENT), text)
        for name, array in arrays.items():
            archive.writestr(ZipInfo(name), np.asarray(array, _TYPES[array.dtype.name]).tobytes())


def read_archive(path: Path) -> Any:
    """Return the tree that ``write_archive`` was given. Its arrays are read-only."""
    with path.open("rb") as file:
        head = file.read(_FIRST_NAME + len(_DOCUMENT))
        looks_ours = head.startswith(b"PK") and _DOCUMENT.encode().startswith(head[_FIRST_NAME:])
        try:
            with ZipFile(file) as archive:
                if _DOCUMENT in archive.namelist():
                    return _read_members(archive, path)
        except _ZIP_FAULTS as error:
            if looks_ours:
                raise Damaged(f"it is truncated or corrupted ({error})") from None
    if looks_ours or not head:
        raise Damaged("its table of contents is corrupted" if head else "it is empty")
    save = Argument("save", text="model.save wrote. Other models need from_hmmlearn or from_pomegranate")
    raise InputError(f"{path} is not a psrf-hmm model file. Give a file that ", save, ".")


def _read_members(archive: ZipFile, path: Path) -> Any:
    unread = {member.filename: member for member in archive.infolist()}
    needed = _ARRAY_GROWTH * sum(member.file_size for member in unread.values())
    needed += (_JSON_GROWTH - _ARRAY_GROWTH) * unread[_DOCUMENT].file_size
    check_memory(needed, f"Loading {path}", "Load it on a larger machine, unless the file is damaged.")

    def read(name: str) -> bytes:
        member = unread.pop(name, None)  # Reading a member many times could fill the memory.
        if member is None:
            raise Damaged(f"the member {name!r} is missing, or is used twice")
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # Others may unpack without limit.
            raise Damaged(f"the member {name!r} has an unknown compression")
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)

    def fetch(entry: dict[str, Any]) -> Any:
        if "array" not in entry:
            return entry
        return np.frombuffer(read(entry["array"]), _TYPES[entry["type"]]).reshape(entry["shape"])

    try:
        document = json.loads(text := read(_DOCUMENT))
        version = document["version"]  # This comes first, since a newer one may keep its arrays otherwise.
        if document["format"] != FORMAT or type(version) is not int or version < 1:
            raise Damaged("it names no known format and version")
        if version <= VERSION:
            return json.loads(text, object_hook=fetch)["model"]
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"its description cannot be read ({type(error).__name__}: {error})") from None
    raise InputError(f"{path} has format version {version}, from a newer release. Upgrade psrf-hmm.")
