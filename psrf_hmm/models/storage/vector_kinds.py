"""The records of models of real vectors."""

import numpy as np

from psrf_hmm.arrays import Floats, frozen
from psrf_hmm.errors import StateFunctionError
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.storage.probes import TOLERANCE, missing_function, name_of
from psrf_hmm.models.storage.records import Fields, Kind, Record, Writer
from psrf_hmm.models.vectors.gaussian import GaussianModel
from psrf_hmm.models.vectors.kernel import Affine, KernelModel, Known, Outlook, Update, Waves, along
from psrf_hmm.models.vectors.linear import KalmanModel


def _filled(record: Record, name: str, *shape: int | None) -> Floats:
    array = record.array(name, *shape)
    record.require(array.size, f"{name} is empty")
    return array


def _covariances(record: Record, name: str, *shape: int) -> Floats:
    array = record.array(name, *shape)
    spread = np.sqrt(np.diagonal(array, axis1=-2, axis2=-1))
    skew = np.abs(array - array.swapaxes(-2, -1))
    record.require(
        (skew <= ROUNDING * spread[..., None] * spread[..., None, :]).all(), f"{name} is not valid"
    )
    return array


def _describe_kalman(model: KalmanModel, writer: Writer) -> Fields:
    names = "transition", "observation", "gain", "noise", "offset", "drift"
    return {name: getattr(model, name) for name in names}


def _restore_kalman(record: Record) -> KalmanModel:
    observation = _filled(record, "observation", None, None)
    d, k = observation.shape
    return KalmanModel(
        record.array("transition", k, k),
        observation,
        record.array("gain", k, d),
        _covariances(record, "noise", d, d),
        record.array("offset", d),
        record.array("drift", k),
    )


def _describe_gaussian(model: GaussianModel, writer: Writer) -> Fields:
    return {name: getattr(model, name) for name in ("start", "transitions", "means", "covariances")}


def _restore_gaussian(record: Record) -> GaussianModel:
    means = _filled(record, "means", None, None)
    k, d = means.shape
    start, transitions = record.array("start", k), record.array("transitions", k, k)
    rows = np.vstack([start, transitions])
    is_valid = rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() <= ROUNDING
    record.require(is_valid, "start or transitions are not distributions")
    return GaussianModel(start, transitions, means, _covariances(record, "covariances", k, d, d))


def _describe_kernel(model: KernelModel, writer: Writer) -> Fields:
    update, outlook, known = model._update, model._outlook, model._known
    if known:
        writer.custom.append(known.f)
    return {
        "coordinates": model._coordinates._asdict(),
        "back": model._back,
        "window": len(outlook.heads),
        "update": {**update.waves._asdict(), "weights": update.weights, "limits": update.limits},
        "outlook": {
            **outlook.waves._asdict(),
            "heads": outlook.heads,
            "leap": outlook.leap,
            "limits": outlook.limits,
        },
        "f": known
        and {
            "name": name_of(known.f),
            **known.scaling._asdict(),
            "probe": known.probe,
            "probe_values": known.probe_values,
        },
    }


def _restore_kernel(record: Record) -> KernelModel:
    back = _filled(record, "back", None, None)
    c, d = back.shape
    known = _restore_known(record.part("f"), d) if record.has("f") else None
    m = len(known.scaling.centre) if known else 0

    part = record.part("update")
    limits = _restore_limits(part, None)
    k = limits.shape[1]
    waves, size = _restore_waves(part, k + m + c)
    update = Update(waves, part.array("weights", size, k), limits)

    part = record.part("outlook")
    waves, size = _restore_waves(part, k + m)
    heads = part.array("heads", record.count("window", 1), size, c)
    outlook = Outlook(waves, heads, part.array("leap", size, size), _restore_limits(part, c))
    return KernelModel(_restore_affine(record.part("coordinates"), d, c), update, outlook, back, known)


def _restore_affine(record: Record, n_inputs: int, n_outputs: int) -> Affine:
    return Affine(
        frozen(record.array("centre", n_inputs)), frozen(record.array("weights", n_inputs, n_outputs))
    )


def _restore_limits(record: Record, size: int | None) -> Floats:
    limits = _filled(record, "limits", 2, size)
    record.require((limits[0] <= limits[1]).all(), "limits are the wrong way round")
    return limits


def _restore_waves(record: Record, n_inputs: int) -> tuple[Waves, int]:
    """Return the waves, and how many features they give."""
    phases = record.array("phases", None)
    return Waves(record.array("frequencies", n_inputs, len(phases)), phases), 1 + n_inputs + len(phases)


def _restore_known(record: Record, n_features: int) -> Known:
    name, probe = record.value("name", str), frozen(_filled(record, "probe", None, n_features))
    stored = frozen(_filled(record, "probe_values", len(probe), None))
    scaling = _restore_affine(record, stored.shape[1], stored.shape[1])
    if not record.custom:
        raise missing_function(name)
    f = next((function for function in record.custom if name_of(function) == name), record.custom[0])
    try:
        values = along(f, probe, stored.shape[1])
    except Exception as error:
        fault = f"it raised {error!r}"
    else:
        wrong = np.argwhere(np.abs(values - stored) > TOLERANCE * np.abs(stored).max(axis=0))
        if not len(wrong):
            return Known(f, scaling, probe, stored)
        row, column = wrong[0]
        fault = f"after {row + 1} steps it gives {values[row, column]:.9g}, not {stored[row, column]:.9g}"
    raise StateFunctionError(
        f"f is not the function {name!r} that this model was saved with: {fault}. Pass the same f, which "
        "must depend on the history alone."
    )


KINDS = (
    Kind("kalman", KalmanModel, _describe_kalman, _restore_kalman),
    Kind("gaussian_hmm", GaussianModel, _describe_gaussian, _restore_gaussian),
    Kind("kernel", KernelModel, _describe_kernel, _restore_kernel),
)
