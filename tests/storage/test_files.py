"""Failed saves, and files that must not load."""

import copy
import errno
import json
import os
import pickle
import stat
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
import pytest
from saved_models import CUSTOM, FOLDER, behaviour, level

import psrf_hmm as ph
from psrf_hmm.storage.archive import read_archive, write_archive

V1 = FOLDER / "v1"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # These tests write hundreds of files.
    return tmp_path / "model"


def repack(path, change=lambda document: None, compression=ZIP_STORED, extra=()):
    with ZipFile(V1 / "hmm.psrf") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["psrf-hmm.json"])
    change(document)
    with ZipFile(path, "w", compression) as archive:
        for name, data in (members | {"psrf-hmm.json": json.dumps(document)} | dict(extra)).items():
            archive.writestr(name, data)


def places(tree, trail=()):
    """Yield the keys that lead to each value in a tree."""
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield (*trail, key)
        if isinstance(value, dict | list):
            yield from places(value, (*trail, key))


def write_changed(path, tree, trail, change):
    owner = tree = copy.deepcopy(tree)
    for key in trail[:-1]:
        owner = owner[key]
    owner[trail[-1]] = change(owner[trail[-1]])
    path.unlink(missing_ok=True)
    write_archive(path, tree)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("step", ["zipfile.ZipFile.writestr", "os.fsync", "os.replace"])
def test_a_failed_save_leaves_the_earlier_file(path, endless_hmm, ending_hmm, monkeypatch, step, fault):
    def fail(*_):
        raise fault

    endless_hmm.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(step, fail)
    with pytest.raises(type(fault)):
        ending_hmm.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_permissions_and_links_are_as_after_an_ordinary_write(path, endless_hmm, ending_hmm):
    plain, link = path.with_name("plain"), path.with_name("link")
    plain.touch()
    endless_hmm.save(str(path))
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    ending_hmm.save(link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640 and ph.load(path).terminates_


def test_bad_paths_are_named(path, endless_hmm):
    for action in (endless_hmm.save, ph.load):
        with pytest.raises(FileNotFoundError, match="absent"):
            action(path / "absent")
        with pytest.raises(ph.InputTypeError, match="Give a file name"):
            action(3)
    for folder in (path.parent, f"{path}/"):
        with pytest.raises(ph.InputError, match="folder"):
            endless_hmm.save(folder)


def test_foreign_files_are_refused(path, endless_hmm):
    np.savez(path, start=np.ones(2))
    for data in (b"a b c\n", b"{}", pickle.dumps(endless_hmm), path.with_suffix(".npz").read_bytes()):
        path.write_bytes(data)
        with pytest.raises(ph.InputError, match="not a psrf-hmm model file"):
            ph.load(path)


def test_a_truncated_file_is_refused(path):
    data = (V1 / "hmm.psrf").read_bytes()
    for size in (0, *range(2, len(data), 7), len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(ph.InputError, match="truncated" if size else "empty"):
            ph.load(path)


def test_a_flipped_bit_is_refused_or_changes_nothing(path):
    data, expected, n_refused = (V1 / "hmm.psrf").read_bytes(), behaviour(ph.load(V1 / "hmm.psrf")), 0
    for place in range(0, len(data), 5):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        try:
            assert behaviour(ph.load(path)) == expected
        except ph.InputError:
            n_refused += 1
    assert n_refused > len(data) / 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=99, model={"array": "kept otherwise"}), "version 99.*Upgrade"),
        (lambda d: d["model"].update(kind="future"), "kind 'future'.*Upgrade"),
        (lambda d: d.update(version="1"), "no known format"),
        (lambda d: d["model"].pop("empty"), "empty is missing"),
        (lambda d: d["model"]["start"].update(type="object"), "damaged"),
        (lambda d: d["model"]["start"].update(shape=[10**12]), "damaged"),
        (lambda d: d["model"].update(ends=d["model"]["start"]), "used twice"),
        (lambda d: d["model"].update(alphabet=["a", "a", "b"]), "'a' twice"),
    ],
)
def test_a_newer_or_wrong_description_is_refused(path, change, message):
    repack(path, change)
    with pytest.raises(ph.InputError, match=message):
        ph.load(path)


def test_a_file_that_would_fill_the_memory_is_refused_unread(path, monkeypatch):
    monkeypatch.setattr(os, "sysconf", lambda _: 1400, raising=False)  # A machine with 2 MB of memory.
    repack(path, compression=ZIP_DEFLATED)
    assert ph.load(path).alphabet_ == ["a", "b", "c"]
    repack(path, compression=ZIP_BZIP2)
    with pytest.raises(ph.InputError, match="compression"):
        ph.load(path)
    repack(path, compression=ZIP_DEFLATED, extra={"arrays/0": bytes(10**6)})
    assert path.stat().st_size < 10**4
    monkeypatch.delattr(ZipFile, "open")
    with pytest.raises(ph.TooLargeError):
        ph.load(path)


@pytest.mark.parametrize(
    "name",
    [
        "binned",
        "operator_signed",
        "psrf",
        "converted_f",
        "tilted",
        "boosted",
        "f_stock",
        "f_custom",
        "kalman",
        "gaussian_hmm",
        "vector_hmm",
        "kernel_f",
    ],
)
def test_every_array_is_checked(name, path):
    tree = read_archive(V1 / f"{name}.psrf")
    for trail in places(tree):
        array = tree
        for key in trail:
            array = array[key]
        if not isinstance(array, np.ndarray) or not array.size:
            continue
        wild = array.copy()
        wild.flat[-1] = np.inf if array.dtype.kind == "f" else 2**31 - 1
        if trail[-1] == "limits":
            wild.flat[-1] = np.nan
        for wrong in (np.concatenate([array, array[-1:]]), array[None], wild):
            write_changed(path, tree, trail, lambda _, wrong=wrong: wrong)
            with pytest.raises(ph.InputError, match="damaged"):
                ph.load(path, [level, *CUSTOM])


@pytest.mark.parametrize("name", ["first_children", "symbols", "suffixes", "backoffs", "probabilities"])
def test_no_entry_of_a_trie_can_change_unnoticed(name, path):
    tree = read_archive(V1 / "ngram.psrf")
    for place in range(name == "backoffs", len(tree[name])):  # The root never backs off.
        for step in (-1, 1):
            shift = (step * (np.arange(len(tree[name])) == place)).astype(tree[name].dtype)
            write_changed(path, tree, (name,), lambda array, shift=shift: array + shift)
            with pytest.raises(ph.InputError, match="damaged"):
                ph.load(path)


@pytest.mark.parametrize(
    ("name", "trail", "intruder"),
    [
        ("hmm", (), {"kind": "constant"}),
        ("psrf", ("projection", "f"), "hmm"),
        ("converted", ("source",), "ngram"),
        ("mixture", ("components", 0, "model"), "kalman"),
        ("f_of_model", ("projection", "f", "model"), "kalman"),
        ("f_of_model", ("projection", "f", "model"), {"kind": "constant"}),
    ],
)
def test_a_record_of_the_wrong_kind_for_its_place_is_refused(name, trail, intruder, path):
    record = read_archive(V1 / f"{intruder}.psrf") if isinstance(intruder, str) else intruder
    if trail:
        write_changed(path, read_archive(V1 / f"{name}.psrf"), trail, lambda _: record)
    else:
        write_archive(path, record)
    with pytest.raises(ph.InputError, match="damaged"):
        ph.load(path, CUSTOM)
