import json
import sys
from pathlib import Path

import numpy as np
import pytest

import psrf_hmm as ph

FOLDER = Path(__file__).parent / "legacy"


@pytest.fixture
def edited(tmp_path):
    def write(change, name="ends", encoding="utf-8"):
        saved = json.loads((FOLDER / f"pomegranate0_{name}.json").read_bytes())
        change(saved)
        path = tmp_path / "model.json"
        path.write_text(json.dumps(saved), encoding=encoding)
        return path

    return write


@pytest.mark.parametrize(
    ("name", "expected"),
    [("endless", [0.0401, 1]), ("ends", [0.00744366, 0]), ("silent", [0.009356928, 0.1])],
)
def test_files_score_as_they_did_in_pomegranate_without_it(name, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "pomegranate.hmm", None)
    model = ph.from_pomegranate(FOLDER / f"pomegranate0_{name}.json")
    assert np.exp(model.log_prob(["abc", ""])) == pytest.approx(expected, rel=1e-12)


def test_the_alphabet_orders_the_columns_and_ends_can_be_dropped():
    path = str(FOLDER / "pomegranate0_ends.json")
    model = ph.from_pomegranate(path, alphabet="dcba", drop_ends=True)
    assert model.predict_next() == pytest.approx([0, 0.3, 0.36, 0.34])
    assert np.exp(model.score("abc")) == pytest.approx(0.0401)
    with pytest.raises(ph.InputError, match="emits 'c'"):
        ph.from_pomegranate(path, alphabet="ab")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_get_their_type_back(edited, encoding):
    def renumber(saved):
        for state in saved["states"][:2]:
            table = state["distribution"]["parameters"][0]
            numbered = {"10": table["a"], "2": table["b"], "3": table["c"]}
            state["distribution"] |= {"dtype": "numpy.int64", "parameters": [numbered]}

    model = ph.from_pomegranate(edited(renumber, encoding=encoding))
    assert list(model.alphabet_) == [2, 3, 10]
    assert np.exp(model.score([10, 2, 3])) == pytest.approx(0.00744366)


def test_rows_that_miss_one_are_named_unless_normalized(edited):
    path = edited(lambda saved: saved.update(edges=[[i, j, 0.91 * p] for i, j, p, *_ in saved["edges"]]))
    with pytest.raises(ph.InputError, match=r"Row 0 of edges sums to 0\.91"):
        ph.from_pomegranate(path)
    assert np.exp(ph.from_pomegranate(path, normalize=True).score("abc")) == pytest.approx(0.00744366)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda saved: saved.pop("edges"), "not a whole pomegranate"),
        (lambda saved: saved["states"][0].update(weight=2), "weight 2"),
        (lambda saved: saved["states"][0]["distribution"].update(name="NormalDistribution"), "is a Normal"),
        (lambda saved: saved.update(edges=[[i, 3, 1] for i in range(5)]), "no way out"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_reason(edited, change, message):
    with pytest.raises(ph.InputError, match=message):
        ph.from_pomegranate(edited(change, "silent"))


def relabelled(dtype, keys):
    def change(saved):
        for state in saved["states"][:2]:
            table = state["distribution"]["parameters"][0]
            table = {key: table[old] for key, old in zip(keys, "abc", strict=True)}
            state["distribution"] |= {"dtype": dtype, "parameters": [table]}

    return change


@pytest.mark.parametrize(
    ("dtype", "labels"),
    [
        ("unicode", ["é", "1", "(2,)"]),
        ("numpy.string_", ["x", "y", "z"]),
        ("numpy.unicode_", ["x", "y", "z"]),
        ("numpy.str_", ["x", "y", "z"]),
        ("numpy.bytes_", [b"x", b"y", b"z"]),
        ("long", [10, -2, 3]),
        ("numpy.longlong", [10, -2, 3]),
        ("tuple", [("a", 1), ("a", None), (-2, ("b, c", True))]),
    ],
)
def test_every_kind_of_label_is_read(edited, dtype, labels):
    model = ph.from_pomegranate(edited(relabelled(dtype, list(map(str, labels)))))
    assert set(model.alphabet_) == set(labels)
    assert np.exp(model.score([labels])) == pytest.approx(0.00744366)


@pytest.mark.parametrize(
    ("dtype", "key"),
    [("tuple", "(print('ran'),)"), ("tuple", "(" * 999), ("tuple", "([],)"), ("__main__.Colour", "red")],
    ids=["call", "deep", "unhashable", "class"],
)
def test_labels_that_are_not_literals_are_refused_and_not_run(edited, dtype, key, capsys):
    keys = [key, "(1,)", "(2,)"]
    with pytest.raises(ph.InputError, match=f"their dtype, '{dtype}'.*to \"str\""):
        ph.from_pomegranate(edited(relabelled(dtype, keys)))
    assert not capsys.readouterr().out
    assert set(ph.from_pomegranate(edited(relabelled("str", keys))).alphabet_) == set(keys)
