"""The records of HMMs and operator models.

Their constructors check the numbers, but also rescale them. So the saved ones are put back afterwards, and
every bit stays as it was.
"""

from typing import Any

import numpy as np

from psrf_hmm.models.linear.binned import BinnedHMM
from psrf_hmm.models.linear.hmm import HMM
from psrf_hmm.models.linear.operator import OperatorModel
from psrf_hmm.models.storage.records import Fields, Kind, Record, Writer, describe_labels


def _describe_hmm(hmm: HMM, writer: Writer) -> Fields:
    report = [vars(hmm).get(name) for name in ("divergence_", "divergence_error_")]  # What to_hmm lost.
    return {
        "alphabet": describe_labels(hmm.alphabet_),
        "start": hmm.start,
        "transitions": hmm.transitions,
        "emissions": hmm.emissions,
        "ends": hmm.ends,
        "empty": hmm.empty,
        "precision": hmm._precision,
        "divergence": None if None in report else np.array(report, np.float64),
    }


def _restore_hmm(record: Record, cls: type[HMM] = HMM, **options: Any) -> HMM:
    numbers = {
        "start": record.array("start", None),
        "transitions": record.array("transitions", None, None),
        "emissions": record.array("emissions", None, None),
        "ends": record.array("ends", None) if record.has("ends") else None,
        "empty": record.number("empty"),
    }
    hmm = cls(alphabet=record.alphabet(), **numbers, **options)
    record.require(
        all(part is None or np.min(part) >= 0 for part in numbers.values()), "a chance is negative"
    )
    hmm._set(_precision=record.number("precision"), **numbers)
    hmm._set_tables()
    if record.has("divergence"):
        divergence, error = record.array("divergence", 2, finite=False).tolist()
        hmm._set(divergence_=divergence, divergence_error_=error)
    return hmm


def _describe_binned(hmm: BinnedHMM, writer: Writer) -> Fields:
    features = [{"edges": edges} for edges in hmm.edges]
    return {**_describe_hmm(hmm, writer), "features": features, "counts": hmm.counts}


def _restore_binned(record: Record) -> HMM:
    edges = [feature.array("edges", None) for feature in record.parts("features")]
    return _restore_hmm(record, BinnedHMM, edges=edges, counts=record.value("counts", bool))


def _describe_operator(model: OperatorModel, writer: Writer) -> Fields:
    return {
        "alphabet": describe_labels(model.alphabet_),
        "start": model.start,
        "operators": model.operators,
        "mass": model.mass,
        "ends": model.ends,
        "precision": model._precision,
    }


def _restore_operator(record: Record) -> OperatorModel:
    numbers = {
        "start": record.array("start", None),
        "operators": record.array("operators", None, None, None),
        "mass": record.array("mass", None),
        "ends": record.array("ends", None) if record.has("ends") else None,
    }
    model = OperatorModel(alphabet=record.alphabet(), **numbers)
    model._set(_precision=record.number("precision"), **numbers)
    stops = np.zeros(len(model.start)) if model.ends is None else model.ends
    model._set_tables(stops, signed=bool(len(model._tables.noise)))
    return model


KINDS = (
    Kind("hmm", HMM, _describe_hmm, _restore_hmm),
    Kind("binned_hmm", BinnedHMM, _describe_binned, _restore_binned),
    Kind("operator", OperatorModel, _describe_operator, _restore_operator),
)
