"""Models from hmmlearn and back. Only attributes are read: a call of its methods would change a model."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from psrf_hmm.adapters.exchange import Emissions, Importer, as_hmm, gaussian, ordered_mixture
from psrf_hmm.arrays import Floats
from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.emissions import Multinomial, Poisson
from psrf_hmm.models.hidden.hmm import HMM
from psrf_hmm.models.parameters import as_numbers, precision_of
from psrf_hmm.models.vectors.base import VectorModel
from psrf_hmm.sequences.bins import Bins

_ROW_TOLERANCE = 1.001e-5  # What hmmlearn itself accepts.
_JITTER = 1e-7  # What hmmlearn adds to the diagonal of a singular covariance before it scores.
_CAUSE = "hmmlearn leaves zeros where the data say nothing: use fewer states, or transmat_prior=1.001."


def from_hmmlearn(
    model: Any,
    alphabet: Sequence[Hashable] | None = None,
    bins: Bins | None = None,
    *,
    normalize: bool = False,
) -> Any:
    """Copy an hmmlearn model into an ``HMM`` or, if it emits numbers, a ``VectorHMM``.

    Parameters
    ----------
    model : hmmlearn model
        Fitted, or with its arrays set by hand. It is left untouched. A multinomial model of one trial emits
        symbols, and any other emits rows of counts.
    alphabet : sequence of n_symbols labels, optional
        The label of each column of ``emissionprob_``, by default 0, 1, 2, ...; or of each bin, by default
        its range as text.
    bins : int, edges, or a list with one of those or None for each feature
        Turns a model of numbers into one of symbols, as ``VectorHMM.binned`` does.
    normalize : bool, default False
        Rescale rows that miss 1 by more than rounding error, and make rows of zeros uniform, with a
        warning. By default both are refused.

    Returns
    -------
    HMM or VectorHMM
        An endless model, whose ``log_prob`` is hmmlearn's ``score`` of each sequence. With ``bins`` it is
        a ``BinnedHMM``, the exact model of the binned values, whose ``discretize`` bins raw data.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> from hmmlearn.hmm import CategoricalHMM
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.6, 0.4]
    >>> model.transmat_ = [[0.7, 0.3], [0.2, 0.8]]
    >>> model.emissionprob_ = [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]]
    >>> ph.from_hmmlearn(model, alphabet=["a", "b", "c"]).predict_next(["a"]).round(3)
    array([0.356, 0.364, 0.279])
    """
    importer = Importer(alphabet, bins, False, normalize, _ROW_TOLERANCE, _CAUSE)
    emissions, k = _read_emissions(model, importer), model.n_components
    transitions = importer.rows(_read(model, "transmat_", k), "transmat_")
    start = importer.rows(_read(model, "startprob_"), "startprob_", (k,))
    return importer.model(np.vstack([transitions, start]), emissions, precision_of(*vars(model).values()))


def _read(model: Any, name: str, *axes: int | str) -> Floats:
    """Return an attribute that has a row for each state, with these further axes."""
    if not hasattr(model, name):
        raise InputError(f"This {type(model).__name__} has no {name}. Fit it first, or set {name} by hand.")
    return as_numbers(getattr(model, name), name, (model.n_components, *axes))


def _read_emissions(model: Any, importer: Importer) -> Emissions:
    from hmmlearn import hmm, vhmm

    if isinstance(model, hmm.CategoricalHMM | hmm.MultinomialHMM | vhmm.VariationalCategoricalHMM):
        chances = importer.rows(_read(model, "emissionprob_", "n_features"), "emissionprob_")
        n_trials = getattr(model, "n_trials", 1)  # Up to 0.2.7 MultinomialHMM meant categorical.
        if hasattr(model, "n_trials") and chances.shape[1] == 1:
            raise InputError("This MultinomialHMM read its symbols as counts. Fit a CategoricalHMM instead.")
        if n_trials is None:
            raise InputError("This MultinomialHMM has no n_trials. Fit it first, or set n_trials by hand.")
        if np.all(np.equal(n_trials, 1)):
            return Emissions(chances)
        return Emissions(channels=[Multinomial(None, chances, max(round(np.mean(n_trials)), 1))])
    if isinstance(model, hmm.PoissonHMM):
        return Emissions(channels=[Poisson(None, _read(model, "lambdas_", "n_features"))])
    if isinstance(model, hmm.GaussianHMM | vhmm.VariationalGaussianHMM):
        # The covars_ property raises on a hand-built model, and has the wrong shape for a spherical one.
        means, name, weights = _read(model, "means_", "n_features"), "_covars_", None
    elif isinstance(model, hmm.GMMHMM):
        means, name = _read(model, "means_", "n_mix", "n_features"), "covars_"
        weights = importer.rows(_read(model, "weights_", "n_mix"), "weights_")
    else:  # No message holds the model's repr, which raises on objects pickled by hmmlearn 0.2.7.
        raise InputTypeError(
            f"from_hmmlearn takes one of hmmlearn's own models, and got {type(model).__name__}. For a "
            "pomegranate model use from_pomegranate, and for plain arrays use HMM."
        )
    return Emissions(
        channels=[gaussian(None, means, _covariances(model, name), model.covariance_type, weights)]
    )


def _covariances(model: Any, name: str) -> Floats:
    """Return those that hmmlearn scores with, in the shape in which it stores them."""
    if not hasattr(model, name):
        raise InputError(f"This {type(model).__name__} has no covars_. Fit it first, or set covars_ by hand.")
    stored = np.array(getattr(model, name), np.float64)
    for place in np.ndindex(stored.shape[:-2]) if model.covariance_type in ("full", "tied") else ():
        try:
            np.linalg.cholesky(stored[place])
        except np.linalg.LinAlgError:
            stored[place] += _JITTER * np.diag(stored[place].diagonal() > 0)
    return stored


def to_hmmlearn(hmm: SequenceModel | VectorModel) -> Any:
    """Copy an endless ``HMM`` or a ``VectorHMM`` into an hmmlearn model that scores the same.

    Parameters
    ----------
    hmm : HMM, VectorHMM, or a fitted learner of one
        For any other model of symbols, ``to_hmm`` gives an approximation. A ``BinnedHMM`` loses its edges,
        with a warning. The columns of a ``VectorHMM`` must be all Gaussian, all Poisson, one Gaussian
        mixture or one multinomial, or else there must be only one.

    Returns
    -------
    CategoricalHMM, GaussianHMM, GMMHMM, MultinomialHMM or PoissonHMM
        Its ``fit`` goes on from these parameters. Its symbol i is ``hmm.alphabet_[i]``, or label i of the
        categorical column.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> ph.to_hmmlearn(ph.HMM([1], [[1]], [[0.25, 0.75]])).emissionprob_
    array([[0.25, 0.75]])
    """
    import hmmlearn.hmm

    source = as_hmm(hmm)
    if source.ends is not None:
        raise InputError("hmmlearn's sequences never end. Use to_pomegranate, or fit with terminates=False.")
    kind, attributes = _symbols(source.emissions) if isinstance(source, HMM) else _numbers(source)
    model = getattr(hmmlearn.hmm, kind)(source.n_states, init_params="")
    model.n_features = getattr(source, "n_features_in_", None)
    for name, value in (attributes | {"startprob_": source.start, "transmat_": source.transitions}).items():
        setattr(model, name, value.copy() if name.endswith("_") else value)
    return model


def _symbols(table: Floats) -> tuple[str, dict[str, Any]]:
    return "CategoricalHMM", {"n_features": table.shape[1], "emissionprob_": table}


def _numbers(source: Any) -> tuple[str, dict[str, Any]]:
    """Return the class of hmmlearn's that holds the channels of a ``VectorHMM``, and its attributes."""
    kinds, (first, *others) = sorted({type(channel).__name__ for channel in source.channels}), source.channels
    match kinds, others:
        case ["Categorical"], []:
            return _symbols(first.probabilities)
        case ["Bernoulli"], [] if len(first.columns) == 1:
            return _symbols(np.hstack([1 - first.probabilities, first.probabilities]))
        case ["Poisson"], _:
            return "PoissonHMM", {"lambdas_": source.means}
        case ["Multinomial"], []:
            chances = first.probabilities[:, np.argsort(first.columns)]
            return "MultinomialHMM", {"n_trials": first.n_trials, "emissionprob_": chances}
        case ["GaussianMixture"], []:
            own = ordered_mixture(first)
            arrays = {"weights_": own.weights, "means_": own.component_means, "covars_": own.compact}
            return "GMMHMM", {"n_mix": own.n_mix, "covariance_type": own.covariance_type, **arrays}
        case ["Gaussian"], _:
            full, forms = source.covariances, {channel.covariance_type for channel in source.channels}
            form = "tied" if forms == {"tied"} else "diag" if forms <= {"diag", "spherical"} else "full"
            form = form if others else first.covariance_type
            shapes = {
                "spherical": full[:, 0, 0],
                "diag": full.diagonal(0, 1, 2),
                "tied": full[0],
                "full": full,
            }
            return "GaussianHMM", {"covariance_type": form, "means_": source.means, "covars_": shapes[form]}
    raise InputError(
        f"hmmlearn has no model of {source.n_features_in_} columns in {' and '.join(kinds)} channels. Try "
        "to_pomegranate, or export the model's binned(bins)."
    )


def example_hmmlearn_model(n_states: int, n_symbols: int) -> Any:
    """Return a ``CategoricalHMM`` whose states each favour a few successors and a few symbols."""
    rng = np.random.default_rng(0)
    start = rng.dirichlet(np.ones(n_states))
    tables = [rng.dirichlet(np.full(size, 2 / size), n_states) for size in (n_states, n_symbols)]
    return to_hmmlearn(HMM(start, tables[0], tables[1]))
