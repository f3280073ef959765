"""Fast spectral learning of symbol sequences, for users of hmmlearn and pomegranate.

Names resolve on first use, because importing scikit-learn alone takes over a second.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from psrf_hmm.collector import collector_paused as _collector_paused

__version__ = "0.1.0"

_PACKAGES = ("datasets", "drop_in", "state")
_HOMES = {
    "HmmlearnEM": "adapters.hmmlearn_em",
    "from_hmmlearn": "adapters.from_hmmlearn",
    "to_hmmlearn": "adapters.to_hmmlearn",
    "PomegranateEM": "adapters.pomegranate_em",
    "from_pomegranate": "adapters.from_pomegranate",
    "to_pomegranate": "adapters.to_pomegranate",
    "InputError": "errors",
    "InputTypeError": "errors",
    "NotFittedError": "errors",
    "PsrfWarning": "errors",
    "StateFunctionError": "errors",
    "TooLargeError": "errors",
    "UnknownSymbolError": "errors",
    "SequenceClassifier": "evaluation.classifier",
    "SequenceClusters": "evaluation.clusters",
    "compare": "evaluation.comparison.compare",
    "HankelOracle": "hankel.exact.oracle",
    "BaumWelch": "learning.baum_welch",
    "to_psr": "learning.conversion",
    "to_psrf": "learning.conversion",
    "FOnly": "learning.baselines.f_only",
    "NGram": "learning.baselines.ngram",
    "PSR": "learning.spectral.learners",
    "PSRF": "learning.spectral.learners",
    "SequenceModel": "models.base",
    "HMM": "models.hidden.hmm",
    "OperatorModel": "models.linear.operator",
    "ControlledHMM": "models.hidden.controlled",
    "read_pomdp": "models.hidden.pomdp_files",
    "END": "sequences.alphabet",
    "OTHER": "sequences.alphabet",
    "as_sequences": "sequences.convert",
    "Sequences": "sequences.ragged",
    "StateFunction": "state.base",
    "BinnedHMM": "models.hidden.binned",
    "to_hmm": "learning.approximation",
    "load": "loading",
    "read_sequences": "readers.files",
    "MatrixBayes": "learning.vectors.bayes",
    "VectorModel": "models.vectors.base",
    "VectorHMM": "models.hidden.vectors",
    "VectorBaumWelch": "learning.vector_baum_welch",
    "SpectralKalman": "learning.vectors.kalman",
    "KernelPSR": "learning.vectors.kernel_psr",
    "GaussianEM": "adapters.gaussian_em",
    "compare_forecasts": "evaluation.comparison.forecasts",
    "HashedFeatures": "hankel.counted.window_features",
    "learning_curve": "evaluation.comparison.curves",
    "plot_hmm": "evaluation.plots.graph",
    "plot_states": "evaluation.plots.paths",
    "plot_spectrum": "evaluation.plots.models",
    "plot_relevance": "evaluation.plots.models",
    "plot_surprise": "evaluation.plots.models",
}
__all__ = [*_PACKAGES, *_HOMES]

if TYPE_CHECKING:
    from psrf_hmm import datasets as datasets
    from psrf_hmm import drop_in as drop_in
    from psrf_hmm import state as state
    from psrf_hmm.adapters.from_hmmlearn import from_hmmlearn as from_hmmlearn
    from psrf_hmm.adapters.from_pomegranate import from_pomegranate as from_pomegranate
    from psrf_hmm.adapters.gaussian_em import GaussianEM as GaussianEM
    from psrf_hmm.adapters.hmmlearn_em import HmmlearnEM as HmmlearnEM
    from psrf_hmm.adapters.pomegranate_em import PomegranateEM as PomegranateEM
    from psrf_hmm.adapters.to_hmmlearn import to_hmmlearn as to_hmmlearn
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
    from psrf_hmm.evaluation.plots.graph import plot_hmm as plot_hmm
    from psrf_hmm.evaluation.plots.models import plot_relevance as plot_relevance
    from psrf_hmm.evaluation.plots.models import plot_spectrum as plot_spectrum
    from psrf_hmm.evaluation.plots.models import plot_surprise as plot_surprise
    from psrf_hmm.evaluation.plots.paths import plot_states as plot_states
    from psrf_hmm.hankel.counted.window_features import HashedFeatures as HashedFeatures
    from psrf_hmm.hankel.exact.oracle import HankelOracle as HankelOracle
    from psrf_hmm.learning.approximation import to_hmm as to_hmm
    from psrf_hmm.learning.baselines.f_only import FOnly as FOnly
    from psrf_hmm.learning.baselines.ngram import NGram as NGram
    from psrf_hmm.learning.baum_welch import BaumWelch as BaumWelch
    from psrf_hmm.learning.conversion import to_psr as to_psr
    from psrf_hmm.learning.conversion import to_psrf as to_psrf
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

    @_collector_paused()
    def _load(module: str) -> object:
        return _import_module(f"psrf_hmm.{module}")

    def __getattr__(name: str) -> object:
        if name in _PACKAGES:
            return _load(name)
        if name not in _HOMES:
            raise AttributeError(f"module 'psrf_hmm' has no attribute {name!r}")
        globals()[name] = getattr(_load(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted(__all__)
