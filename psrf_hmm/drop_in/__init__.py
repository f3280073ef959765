"""hmmlearn's classes, with this library's starts and kernels. Only the import line changes.

``hmm`` and ``vhmm`` stand for hmmlearn's modules of those names. docs/ecosystem.md lists the few differences.
"""

from psrf_hmm.drop_in import hmm as hmm
from psrf_hmm.drop_in import vhmm as vhmm
from psrf_hmm.drop_in.hmm import GMMHMM, CategoricalHMM, GaussianHMM, MultinomialHMM, PoissonHMM

__all__ = ["GMMHMM", "CategoricalHMM", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]
