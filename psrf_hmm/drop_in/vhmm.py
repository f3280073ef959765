"""In place of ``hmmlearn.vhmm``. Every name is hmmlearn's own."""

from functools import partial

from hmmlearn import vhmm
from hmmlearn.vhmm import VariationalCategoricalHMM, VariationalGaussianHMM

__all__ = ["VariationalCategoricalHMM", "VariationalGaussianHMM"]
__getattr__ = partial(getattr, vhmm)
