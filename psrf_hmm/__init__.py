"""Fast spectral learning of symbol sequences, for users of hmmlearn and pomegranate.

Names resolve on first use, because importing scikit-learn alone takes over a second.
"""

import ast as _ast
import gc as _gc
from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# This is the list of public names. Type checkers follow it, and __getattr__ reads it.
if TYPE_CHECKING:
    from psrf_hmm import datasets as datasets
    from psrf_hmm import drop_in as drop_in
    from psrf_hmm import state as state
    from psrf_hmm.adapters.conversion import to_psr as to_psr
    from psrf_hmm.adapters.conversion import to_psrf as to_psrf
    from psrf_hmm.adapters.from_pomegranate import from_pomegranate as from_pomegranate
    from psrf_hmm.adapters.hmmlearn_em import GaussianEM as GaussianEM
    from psrf_hmm.adapters.hmmlearn_em import HmmlearnEM as HmmlearnEM
    from psrf_hmm.adapters.hmmlearn_models import from_hmmlearn as from_hmmlearn
    from psrf_hmm.adapters.hmmlearn_models import to_hmmlearn as to_hmmlearn
    from psrf_hmm.adapters.oracle import HankelOracle as HankelOracle
    from psrf_hmm.adapters.pomegranate_em import PomegranateEM as PomegranateEM
    from psrf_hmm.adapters.to_pomegranate import to_pomegranate as to_pomegranate
    from psrf_hmm.errors import InputError as InputError
    from psrf_hmm.errors import InputTypeError as InputTypeError
    from psrf_hmm.errors import NotFittedError as NotFittedError
    from psrf_hmm.errors import PsrfWarning as PsrfWarning
    from psrf_hmm.errors import StateFunctionError as StateFunctionError
    from psrf_hmm.errors import TooLargeError as TooLargeError
    from psrf_hmm.errors import UnknownSymbolError as UnknownSymbolError
    from psrf_hmm.evaluation.classifier import SequenceClassifier as SequenceClassifier
    from psrf_hmm.evaluation.clusters import SequenceClusters as SequenceClusters
    from psrf_hmm.evaluation.comparison.compare import compare as compare
    from psrf_hmm.evaluation.comparison.curves import learning_curve as learning_curve
    from psrf_hmm.evaluation.comparison.forecasts import compare_forecasts as compare_forecasts
    from psrf_hmm.evaluation.plots.effects import plot_effects as plot_effects
    from psrf_hmm.evaluation.plots.fit import plot_fit as plot_fit
    from psrf_hmm.evaluation.plots.graph import plot_hmm as plot_hmm
    from psrf_hmm.evaluation.plots.models import plot_relevance as plot_relevance
    from psrf_hmm.evaluation.plots.models import plot_spectrum as plot_spectrum
    from psrf_hmm.evaluation.plots.models import plot_surprise as plot_surprise
    from psrf_hmm.evaluation.plots.paths import plot_states as plot_states
    from psrf_hmm.hankel.counted.window_features import HashedFeatures as HashedFeatures
    from psrf_hmm.learning.approximation import to_hmm as to_hmm
    from psrf_hmm.learning.baselines.f_only import FOnly as FOnly
    from psrf_hmm.learning.baselines.ngram import NGram as NGram
    from psrf_hmm.learning.baum_welch import BaumWelch as BaumWelch
    from psrf_hmm.learning.spectral.learners import PSR as PSR
    from psrf_hmm.learning.spectral.learners import PSRF as PSRF
    from psrf_hmm.learning.vector_baum_welch import VectorBaumWelch as VectorBaumWelch
    from psrf_hmm.learning.vectors.bayes import MatrixBayes as MatrixBayes
    from psrf_hmm.learning.vectors.kalman import SpectralKalman as SpectralKalman
    from psrf_hmm.learning.vectors.kernel_psr import KernelPSR as KernelPSR
    from psrf_hmm.loading import load as load
    from psrf_hmm.models.base import SequenceModel as SequenceModel
    from psrf_hmm.models.hidden.binned import BinnedHMM as BinnedHMM
    from psrf_hmm.models.hidden.controlled import ControlledHMM as ControlledHMM
    from psrf_hmm.models.hidden.hmm import HMM as HMM
    from psrf_hmm.models.hidden.pomdp_files import read_pomdp as read_pomdp
    from psrf_hmm.models.hidden.vectors import VectorHMM as VectorHMM
    from psrf_hmm.models.linear.operator import OperatorModel as OperatorModel
    from psrf_hmm.models.vectors.base import VectorModel as VectorModel
    from psrf_hmm.readers.files import read_sequences as read_sequences
    from psrf_hmm.sequences.alphabet import END as END
    from psrf_hmm.sequences.alphabet import OTHER as OTHER
    from psrf_hmm.sequences.convert import as_sequences as as_sequences
    from psrf_hmm.sequences.ragged import Sequences as Sequences
    from psrf_hmm.state.base import StateFunction as StateFunction
else:
    _HOMES = {
        name.name: node.module
        for block in _ast.parse(__spec__.loader.get_source(__name__)).body
        if isinstance(block, _ast.If)
        for node in block.body
        for name in node.names
    }
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'psrf_hmm' has no attribute {name!r}")
        # An import makes very many objects and no garbage, so the cycle collector would only slow it.
        was_collecting = _gc.isenabled()
        _gc.disable()
        try:
            if _HOMES[name] == __name__:
                return _import_module(f"{__name__}.{name}")
            globals()[name] = getattr(_import_module(_HOMES[name]), name)
            return globals()[name]
        finally:
            if not _gc.get_freeze_count():  # What the program itself froze must stay frozen.
                _gc.freeze()
                _gc.unfreeze()  # This puts everything in the oldest generation, without a search.
            if was_collecting:
                _gc.enable()

    def __dir__() -> list[str]:
        return sorted(__all__)
