"""Kinds of record that are still read, but no longer written."""

from psrf_hmm.arrays import Immutable
from psrf_hmm.models.vectors.channels import Gaussian
from psrf_hmm.models.vectors.hmm import VectorHMM
from psrf_hmm.storage.records import Record


class GaussianRecord(Immutable):
    """The record of an HMM with full Gaussian emissions, which opens as a ``VectorHMM``."""

    _record_kind = "gaussian_hmm"

    @classmethod
    def _from_record(cls, record: Record) -> VectorHMM:
        means = record.filled("means", None, None)
        k, d = means.shape
        channel = Gaussian(range(d), means, record.array("covariances", k, d, d), "full")
        return VectorHMM(record.array("start", k), record.array("transitions", k, k), channel)
