"""The records of predictive state models, learned or converted, and of the mixtures that refine them."""

from psrf_hmm.arrays import frozen
from psrf_hmm.limits import check_memory
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.models.ensemble.tilted import TiltedModel
from psrf_hmm.models.linear.exact import ExactModel
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.predictive.converted import ConvertedModel
from psrf_hmm.models.predictive.psr import PredictiveStateModel, Smoothing
from psrf_hmm.models.storage.functions import describe_projection, restore_projection
from psrf_hmm.models.storage.records import Fields, Kind, Record, Writer, describe_labels


def _describe_predictive(model: PredictiveStateModel, writer: Writer) -> Fields:
    tables = model._filter
    smoothing = {
        "frequencies": tables.frequencies,
        "fallbacks": tables.fallbacks,
        "floor": tables.floor,
        "damping": tables.damping,
    }
    return {
        "alphabet": describe_labels(model.alphabet_),
        "terminates": model.terminates_,
        "start": model.start,
        "operators": model.operators,
        "readout": model.readout,
        "n_relevant": int(model.n_relevant_),
        "smoothing": None if model.smoothing is None else smoothing,
        "projection": describe_projection(model.projection, model.alphabet_, writer),
    }


def _restore_predictive(record: Record) -> PredictiveStateModel:
    alphabet, terminates = record.alphabet(), record.value("terminates", bool)
    n_events = len(alphabet) + terminates
    start, readout = record.array("start", None), record.array("readout", n_events, None)
    operators = record.array("operators", len(alphabet), len(start), readout.shape[1])
    record.require(readout.size, "readout is empty")
    smoothing = None
    if record.has("smoothing"):
        part = record.part("smoothing")
        frequencies = frozen(part.array("frequencies", n_events))
        is_distribution = frequencies.min() > 0 and abs(frequencies.sum() - 1) <= ROUNDING
        part.require(is_distribution, "frequencies are no distribution")
        fallbacks = frozen(part.array("fallbacks", len(alphabet) + 1, len(start)))
        smoothing = Smoothing(frequencies, fallbacks[:-1], part.number("floor"), part.number("damping"))
    model = PredictiveStateModel(
        alphabet,
        terminates,
        start,
        operators,
        readout,
        projection=restore_projection(record, alphabet),
        smoothing=smoothing,
        n_relevant=record.count("n_relevant"),
    )
    if smoothing is not None:  # The fallback after a gap may date from other frequencies.
        model._filter.fallbacks[-1] = fallbacks[-1]
    return model


def _describe_converted(model: ConvertedModel, writer: Writer) -> Fields:
    return {
        "source": writer.model(model.source),
        "down": model.down,
        "up": model.up,
        "projection": describe_projection(model.projection, model.alphabet_, writer),
    }


def _restore_converted(record: Record) -> ConvertedModel:
    source = record.part("source").model(ExactModel)
    k = len(source.initial_state())
    down = record.array("down", k, None)
    up, projection = record.array("up", down.shape[1], k), restore_projection(record, source.alphabet_)
    n_supplied = 0 if projection is None else projection.weights.shape[1]
    record.require(max(n_supplied, 1) <= len(up) <= k, "the rank does not fit the source and f")
    check_memory(32 * len(source.alphabet_) * k**2, "The converted model", "Load it on a larger machine.")
    return ConvertedModel(source, down, up, projection)


def _describe_mixture(mixture: MixtureModel, writer: Writer) -> Fields:
    components = [
        {"name": name, "weight": weight, "model": writer.model(mixture.components[name])}
        for name, weight in mixture.weights.items()
    ]
    return {"components": components}


def _restore_mixture(record: Record) -> MixtureModel:
    parts = record.parts("components")
    weights = {part.value("name", str): part.number("weight") for part in parts}
    record.require(len(weights) == len(parts), "two components have one name")
    models = [part.part("model").model(SequenceModel) for part in parts]
    return MixtureModel(dict(zip(weights, models, strict=True)), weights)


def _describe_tilted(model: TiltedModel, writer: Writer) -> Fields:
    return {
        "mixture": writer.model(model.mixture),
        "projection": describe_projection(model.projection, model.alphabet_, writer),
    }


def _restore_tilted(record: Record) -> TiltedModel:
    mixture = record.part("mixture").model(MixtureModel)
    projection = restore_projection(record, mixture.alphabet_)
    n_events = len(mixture.alphabet_) + mixture.terminates_
    record.require(projection and projection.weights.shape[1] == n_events, "weights do not fit the events")
    assert projection is not None
    return TiltedModel(mixture, projection)


KINDS = (
    Kind("predictive", PredictiveStateModel, _describe_predictive, _restore_predictive),
    Kind("converted", ConvertedModel, _describe_converted, _restore_converted),
    Kind("mixture", MixtureModel, _describe_mixture, _restore_mixture),
    Kind("tilted", TiltedModel, _describe_tilted, _restore_tilted),
)
