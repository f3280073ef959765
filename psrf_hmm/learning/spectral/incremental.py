"""The ways to give PSR and PSRF data that is not all in memory: in chunks, from other learners, in a bag."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.estimator import Learner, NotFittedError, set_fitted
from psrf_hmm.learning.spectral.accumulator import add_chunk, begun, has_symbols, merged, solved, with_method
from psrf_hmm.learning.spectral.fit import Training
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import OTHER, Alphabet, union
from psrf_hmm.sequences.convert import as_sequences, longer_label
from psrf_hmm.sequences.ragged import Sequences, is_bag
from psrf_hmm.sequences.repeats import Census, ending_with, excess
from psrf_hmm.sequences.splitting import Weighted

_SIZES = ("rank_", "n_relevant_", "history_length_", "test_length_")
_OF_F = ("f_", "f_terms_", "relevance_", "_loadings_")
_SOLVED = ("model_", "smoothing_", "singular_values_", "components_", *_SIZES, *_OF_F)


class _Unsolved(Unsupported, AttributeError):
    """The counts so far cannot give a model, so ``hasattr`` finds no fitted attribute."""


class Incremental(Learner):
    """A learner whose counts add up. After ``partial_fit`` or ``merge``, it solves them on first use."""

    _counted_: Training | None = None  # by ``partial_fit`` or ``merge``
    _training_: Training | None = None  # by ``fit``, which merges equal rows and scales huge weights down
    _last_: Sequences | None = None  # the last row of a fit whose sample is all its data

    def _method(self, alphabet: Alphabet, terminates: bool) -> Method:
        """Return the method, with the learner's present options."""
        raise NotImplementedError

    def partial_fit(self, X: Any, lengths: ArrayLike | None = None, *, continues: bool = False) -> Self:
        """Count one more chunk of data. If this fails or is interrupted, the learner stays as it was.

        With both window lengths given, the model is that of ``fit`` on all the chunks. Otherwise they are
        fixed past 250,000 positions. The model is solved when it is next used. See docs/large-data.md.

        Parameters
        ----------
        X : sequences
            In any form that ``as_sequences`` reads. It may bring new symbols, unless ``alphabet`` is given.
        lengths : array of int, shape (n_sequences,), optional
            The lengths of the sequences in a flat ``X``, as in hmmlearn.
        continues : bool
            Whether the first sequence of ``X`` goes on from the last one that the learner has seen.

        Returns
        -------
        self

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> psr = ph.PSR(history_length=1, test_length=1).partial_fit("ababa")
        >>> psr.partial_fit("bcdcdcdcd", continues=True).top_k("abcdc", 1)[0][0]
        'd'
        """
        if is_bag(X):
            raise InputTypeError("partial_fit takes no bag. Fit another learner on the bag, and merge it.")
        if not isinstance(continues, bool | np.bool_):
            raise InputError(f"continues is {continues!r}. Give True or False.")
        kept, sequences = self._so_far(), as_sequences(X, lengths, alphabet=self._given_alphabet())
        if sequences._actions is not None:
            raise InputError(
                "partial_fit takes no actions, since each count is weighted by the policy of the whole log. "
                "Call fit once, with all the sequences in memory."
            )
        if sequences.weights is not None:
            if continues:
                raise InputError("X has weights, which belong to whole sequences. Leave continues out.")
            sequences = sequences[sequences.weights > 0]
        if kept is not None:
            _check_text(X, lengths, kept.counts.scheme.alphabet)
        elif not len(sequences):
            return self
        with one_blas_thread():
            kept = self._updated(kept, sequences.alphabet, sequences.terminates)
            sequences = sequences.recode(kept.counts.scheme.alphabet)
            chunk = Weighted(*sequences.with_terminates(kept.method.options.terminates)._without_weights())
            kept = add_chunk(kept, chunk, bool(continues)) if len(sequences) else kept
        census = (self._census_ or Census()).then(Census.of(*chunk), continues)
        return set_fitted(self, {"_counted_": kept}, census)

    def merge(self, other: "Incremental") -> Self:
        """Add the counts of another learner, as if its sequences came after ours. ``other`` is not changed.

        Parameters
        ----------
        other : PSR or PSRF
            Fitted, with the same window lengths, ``statistics``, ``terminates`` and f. Other settings
            are ours.

        Returns
        -------
        self

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ours, theirs = (ph.PSR(history_length=1, test_length=1).partial_fit(X) for X in ("abab", "bcbc"))
        >>> ours.merge(theirs).alphabet_
        ('a', 'b', 'c')
        """
        if not isinstance(other, Incremental):
            raise InputTypeError(
                f"merge got a {type(other).__name__}, which holds no counts. Give it a fitted PSR or PSRF: "
                "the learner itself, and not its model_ or a loaded model."
            )
        ours, theirs = self._so_far(), other._so_far()
        if theirs is None:
            raise NotFittedError("The learner to merge has seen no data. Call its partial_fit(X) first.")
        labels, terminates = theirs.counts.scheme.alphabet, (ours or theirs).method.options.terminates
        if (OTHER in labels) != (self.unknown == "other") and self.unknown != other.unknown:
            raise InputError(f"unknown is {self.unknown!r} and {other.unknown!r}. Give both the same.")
        with one_blas_thread():
            both = merged(self._updated(ours, labels, terminates), theirs)
        census = (self._census_ or Census()).then(other._census_ or Census())
        return set_fitted(self, {"_counted_": both}, census)

    def _so_far(self) -> Training | None:
        """Return all that has been counted, with the weights as they were given."""
        kept, unit = self._training_, excess((self._census_ or Census()).weight)
        if kept is None and (self._counted_ is not None or "model_" not in vars(self)):
            return self._counted_
        if kept is not None and self._last_ is not None:  # Only that row, and none equal to it, may go on.
            rows, weights = ending_with(kept.sample.data.as_one, self._last_)._without_weights()
            return begun(kept.method, Weighted(rows, weights * unit))
        if kept is None or unit > 1:
            source = "weights of over 1e12 in all" if kept else "actions, or from an oracle"
            raise InputError(
                f"This {type(self).__name__} learned from {source}, and keeps no counts to add to or merge. "
                "Call fit once, with all the sequences."
            )
        return kept

    def _updated(self, kept: Training | None, labels: Alphabet, terminates: bool | None) -> Training:
        """Return the training for our present options, with room for these labels."""
        if kept is not None:
            labels = union(kept.counts.scheme.alphabet, labels)
            terminates = kept.method.options.terminates if terminates is None else terminates
        alphabet, terminates = self._settle(labels, terminates)
        method, nothing = self._method(alphabet, terminates), Sequences([], [0], alphabet, terminates)
        return with_method(kept, method, alphabet) if kept else begun(method, Weighted(nothing, np.zeros(0)))

    def _fitted_model(self) -> SequenceModel:
        """Return the model, after solving the counts if data was added since it was last used."""
        if "model_" not in vars(self) and self._counted_ and has_symbols(self._counted_.sample):
            try:
                with one_blas_thread():
                    attributes, kept = solved(self._counted_)
            except Unsupported as error:
                raise _Unsolved(*error.parts) from None
            set_fitted(self, attributes | {"_counted_": kept, "_given_": self._given_}, self._census_)
        return super()._fitted_model()

    def __getattr__(self, name: str) -> Any:
        if name in _SOLVED:
            self._fitted_model()
            if name in vars(self):
                return vars(self)[name]
            raise AttributeError(f"This {type(self).__name__} was fitted in a way that sets no {name}.")
        return super().__getattr__(name)

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._counted_ and has_symbols(self._counted_.sample)) or super().__sklearn_is_fitted__()


def _check_text(X: Any, lengths: ArrayLike | None, known: Alphabet) -> None:
    """Refuse words that were read as characters, as the model does. They would pass for new symbols."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    first = X if isinstance(X, str) else next(iter(X), None) if is_flat and lengths is None else None
    if isinstance(first, str) and first and (word := longer_label(known)):
        raise InputError(
            "Strings are read as sequences of characters, but earlier chunks have longer labels, such as "
            f"{word!r}. Give a list of sequences, such as [[{word!r}]]."
        )
