"""The ways to give PSR and PSRF data that is not all in memory: in chunks, from other learners, in a bag."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.errors import InputError, InputTypeError
from psrf_hmm.kernels.threads import one_blas_thread
from psrf_hmm.learning.estimator import Learner, NotFittedError, set_fitted
from psrf_hmm.learning.spectral.accumulator import Accumulator, add_chunk, empty_like, merged, with_method
from psrf_hmm.learning.spectral.fit import Training
from psrf_hmm.learning.spectral.methods.base import Method
from psrf_hmm.learning.spectral.search import Unsupported
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.sequences.alphabet import GAP, OTHER, Alphabet, union
from psrf_hmm.sequences.convert import as_sequences, longer_label
from psrf_hmm.sequences.joining import join
from psrf_hmm.sequences.ragged import Sequences, is_bag
from psrf_hmm.sequences.repeats import Census, excess, lightened

_SIZES = ("rank_", "n_relevant_", "history_length_", "test_length_")
_OF_F = ("f_", "f_terms_", "relevance_", "_loadings_")
_SOLVED = ("model_", "smoothing_", "singular_values_", "components_", *_SIZES, *_OF_F)


class _Unsolved(Unsupported, AttributeError):
    """The counts so far cannot give a model, so ``hasattr`` finds no fitted attribute."""


class Incremental(Learner):
    """A learner whose counts add up. After ``partial_fit`` or ``merge``, it solves them on first use."""

    _counted_: Training | Accumulator | None = None
    _last_: Sequences | None = None  # the last row of a fit whose sample is all its data
    _waiting_: Sequences | None = None  # the sequences that came before the first observed symbol

    def _method(self, alphabet: Alphabet, terminates: bool) -> Method:
        """Return the method, with the learner's present options."""
        raise NotImplementedError

    def _finished(self, attributes: dict[str, Any], training: Training) -> dict[str, Any]:
        """Return the fitted attributes, with a model that can look ahead past its inputs."""
        raise NotImplementedError

    def partial_fit(self, X: Any, lengths: ArrayLike | None = None, *, continues: bool = False) -> Self:
        """Count one more chunk of data. If this fails or is interrupted, the learner stays as it was.

        With both window lengths given, the model is that of ``fit`` on all the chunks. Otherwise the first
        250,000 positions fix them. The model is solved when it is next used. See docs/large-data.md.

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
        kept, sequences = self._accumulator(), as_sequences(X, lengths, alphabet=self._given_alphabet())
        if sequences._actions is not None:
            raise InputError(
                "partial_fit takes no actions, since each count is weighted by the policy of the whole log. "
                "Call fit once, with all the sequences in memory."
            )
        if sequences.weights is not None:
            if continues:
                raise InputError("X has weights, which belong to whole sequences. Leave continues out.")
            sequences = sequences[sequences.weights > 0]
        with one_blas_thread():
            if kept is None:
                return self._begin(sequences, bool(continues))
            _check_text(X, lengths, kept.alphabet)
            ends = kept.method.options.terminates if sequences.terminates is None else sequences.terminates
            kept = self._updated(kept, sequences.alphabet, ends)
            sequences = sequences.recode(kept.alphabet).with_terminates(kept.method.options.terminates)
            before = self._census_ or Census()
            census = before.then(Census.of(*sequences._without_weights()), continues)
            if len(sequences):
                kept = kept.divided(excess(census.weight) / excess(before.weight))
                kept = add_chunk(kept, _weighed_in(sequences, census), bool(continues))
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
        ours, theirs = self._accumulator(), other._accumulator()
        if theirs is None:
            if other._waiting_ is None:
                raise NotFittedError("The learner to merge has seen no data. Call its partial_fit(X) first.")
            return self.partial_fit(other._waiting_)
        if (OTHER in theirs.alphabet) != (self.unknown == "other") and self.unknown != other.unknown:
            raise InputError(
                f"unknown is {self.unknown!r} and {other.unknown!r}. Give both learners the same."
            )
        terminates = (ours or theirs).method.options.terminates
        with one_blas_thread():
            if ours is None:
                ours = empty_like(theirs, self._method(*self._settle(theirs.alphabet, terminates)))
            ours = self._updated(ours, theirs.alphabet, terminates)
            before, added = self._census_ or Census(), other._census_ or Census()
            census = before.then(added)
            ours = ours.divided(excess(census.weight) / excess(before.weight))
            if self._waiting_ is not None:
                waiting = self._waiting_.recode(ours.alphabet).with_terminates(terminates)
                ours = add_chunk(ours, _weighed_in(waiting, census), False)
            both = merged(ours, theirs.divided(excess(census.weight) / excess(added.weight)))
        return set_fitted(self, {"_counted_": both}, census)

    def _begin(self, sequences: Sequences, continues: bool) -> Self:
        if self._waiting_ is not None:
            terminates = self._waiting_.terminates if sequences.terminates is None else sequences.terminates
            pieces = [(self._waiting_.recode(sequences.alphabet), False), (sequences, continues)]
            sequences = join(pieces).with_terminates(terminates) if len(sequences) else self._waiting_
        if sequences.codes.max(initial=GAP) == GAP:
            census = Census.of(*sequences._without_weights())
            return set_fitted(self, {"_waiting_": sequences if len(sequences) else None}, census)
        sequences, weights, _, census = self._read_for_fit(sequences)
        method = self._method(sequences.alphabet, bool(sequences.terminates))
        kept = Accumulator.begin(method, sequences, weights)
        return set_fitted(self, {"_counted_": kept}, census)

    def _accumulator(self) -> Accumulator | None:
        if self._counted_ is None and "model_" in vars(self):
            if self.model_.actions_ is not None:
                raise InputError(
                    f"This {type(self).__name__} has actions, and keeps no counts to add to or merge. Call "
                    "fit once, with all the sequences."
                )
            raise InputError(
                f"This {type(self).__name__} learned from an oracle, and has no counts to add to. Use a new "
                "learner, or fit."
            )
        if isinstance(self._counted_, Training):
            return Accumulator.resume(self._counted_, self._last_)
        return self._counted_

    def _updated(self, kept: Accumulator, labels: Alphabet, terminates: bool) -> Accumulator:
        """Return the accumulator for our present options, with room for these labels."""
        alphabet, terminates = self._settle(union(kept.alphabet, labels), terminates)
        return with_method(kept, self._method(alphabet, terminates), alphabet)

    def _fitted_model(self) -> SequenceModel:
        """Return the model, after solving the counts if data was added since it was last used."""
        if "model_" not in vars(self) and isinstance(self._counted_, Accumulator):
            try:
                with one_blas_thread():
                    attributes, training, kept = self._counted_.solve()
                    attributes = self._finished(attributes, training)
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
        return self._counted_ is not None or super().__sklearn_is_fitted__()


def _weighed_in(sequences: Sequences, census: Census) -> Sequences:
    """Return a part of the data with the weights that it has in the counts, where none is huge."""
    return sequences._with(weights=lightened(sequences._without_weights()[1], excess(census.weight)))


def _check_text(X: Any, lengths: ArrayLike | None, known: Alphabet) -> None:
    """Refuse words that were read as characters, as the model does. They would pass for new symbols."""
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    first = X if isinstance(X, str) else next(iter(X), None) if is_flat and lengths is None else None
    if isinstance(first, str) and first and (word := longer_label(known)):
        raise InputError(
            "Strings are read as sequences of characters, but earlier chunks have longer labels, such as "
            f"{word!r}. Give a list of sequences, such as [[{word!r}]]."
        )
