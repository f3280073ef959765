"""No model can be changed, nor can its copies."""

import copy
import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass

import numpy as np
import pytest
from saved_models import CUSTOM, FOLDER, behaviour, level

import psrf_hmm as ph
from psrf_hmm.models.predictive.projection import Projection
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing

COPIES = [lambda model: model, copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]


def assert_unchangeable(value):
    if isinstance(value, np.ndarray):
        with pytest.raises(ValueError, match="read-only"):
            value[...] = 0
    elif isinstance(value, tuple):
        for entry in value:
            assert_unchangeable(entry)
    elif isinstance(value, Mapping):
        assert_unchangeable(tuple(value.values()))
    elif isinstance(value, ph.SequenceModel | ph.VectorModel) or is_dataclass(value):
        for name in ("new_name", *(name for name in dir(value) if not name.startswith("_"))):
            with pytest.raises(AttributeError, match=r"immutable|cannot assign"):
                setattr(value, name, None)
            with pytest.raises(AttributeError, match=r"immutable|cannot delete"):
                delattr(value, name)
            part = getattr(value, name, None)
            if not isinstance(part, ph.StateFunction):
                assert_unchangeable(part)
            if isinstance(part, Mapping):
                with suppress(TypeError):  # It is either read-only or a copy.
                    part["new_key"] = None
                assert "new_key" not in getattr(value, name)


@pytest.mark.parametrize("kept", sorted(FOLDER.glob("v1/*.psrf")), ids=lambda kept: kept.stem)
def test_no_model_or_copy_of_one_can_be_changed(kept):
    model = ph.load(kept, [level, *CUSTOM])
    expected = behaviour(model)
    for make in COPIES:
        duplicate = make(model)
        assert_unchangeable(duplicate)
        for name, numbers in behaviour(duplicate).items():
            np.testing.assert_allclose(numbers, expected[name], rtol=1e-12, atol=1e-15, err_msg=name)


def test_a_fitted_model_cannot_be_changed():
    assert_unchangeable(ph.PSRF(ph.state.LastSymbols(1)).fit(["abcabba", "bbcaac"] * 9).model_)


def test_a_model_shares_no_array_with_its_maker():
    frequencies, limits = np.array([0.25, 0.75]), np.array([[0.0], [1.0]])
    model = PredictiveStateModel(
        "ht",
        False,
        [1.0],
        np.ones((2, 1, 2)),
        [[0.2, 0.1], [0.8, 0.5]],
        projection=Projection(ph.state.Constant(), [0], [[1.0]], limits),
        smoothing=Smoothing(frequencies, np.ones((2, 1)), 0.1, 0.1),
    )
    expected = behaviour(model)
    frequencies[:], limits[:] = 0.5, 0.0
    assert behaviour(model) == expected
    assert model.smoothing.frequencies.tolist() == [0.25, 0.75]
