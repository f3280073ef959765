"""What every model and every fitted learner can do."""

from collections.abc import Iterator
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from psrf_hmm.arrays import Floats, Indices, Seed, generator
from psrf_hmm.errors import Argument, InputError, InputTypeError, UnknownSymbolError
from psrf_hmm.limits import check_memory, whole_number
from psrf_hmm.models.batch import Branches, Future
from psrf_hmm.models.chances import FOR_EACH, FOR_ONE, chances_within, known_cases, read_question
from psrf_hmm.models.completions import likeliest
from psrf_hmm.models.context import ends_blank, own_future, read_future, read_history
from psrf_hmm.models.drawing import Request, draw, n_to_add, with_prefix
from psrf_hmm.models.plans import is_plan, read_action, read_plan, read_steps
from psrf_hmm.models.stepping import SteppingModel, first_positions, last_positions
from psrf_hmm.models.stream import Stream
from psrf_hmm.sequences.alphabet import END, GAP
from psrf_hmm.sequences.convert import as_history, as_sequences
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.state.rows import check_columns
from psrf_hmm.storage.records import write_model

if TYPE_CHECKING:
    from psrf_hmm.models.summary.layout import Summary


def hidden_states_remedy(has_actions: bool) -> str:
    """Say how to get hidden states, to one who asked a model that has none."""
    if has_actions:
        return "Fit a BaumWelch to data with actions, which gives a ControlledHMM."
    return "Fit a BaumWelch, or approximate it with to_hmm(model, n_states)."


class SequenceModel(SteppingModel):
    """A probability distribution over sequences of labels.

    To add a model, set ``alphabet_`` and write ``initial_state``, ``next_distribution`` and ``advance``.

    A history of probability 0 scores ``-inf``. Predictions go on after it: the model forgets what came
    before the impossible symbol, and starts again from that symbol if it can.

    Attributes
    ----------
    alphabet_ : sequence of labels
        The labels, in column order.
    terminates_ : bool, default False
        Whether sequences end. If so, the end is one more event to predict and to score.
    actions_ : sequence of labels, or None
        The actions of a controlled model, such as a ``ControlledHMM``. Its ``predict_next``, ``top_k``,
        ``complete``, ``chance_of``, ``sample`` and stream take actions too. Any other model ignores the
        actions in its data.

    Examples
    --------
    >>> import psrf_hmm as ph
    >>> class Sticky(ph.SequenceModel):
    ...     alphabet_ = ["a", "b"]
    ...     def initial_state(self):
    ...         return 0.5
    ...     def next_distribution(self, state):
    ...         return [state, 1 - state]
    ...     def advance(self, state, symbol):
    ...         return 0.75 if symbol == "a" else 0.25
    >>> Sticky().top_k("ab", 1)
    [('b', 0.75)]
    >>> np.exp(Sticky().log_prob(["aa", "ab"]))
    array([0.375, 0.125])
    """

    def log_prob(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return the natural logarithm of each sequence's probability.

        A terminating model scores the end too, unless ``X`` is a ``Sequences`` whose ``terminates`` is
        ``False``: those are prefixes, and no end was seen. An endless model always scores prefixes.

        Parameters
        ----------
        X : sequences
            Any form that ``as_sequences`` reads. ``None`` and NaN are symbols that were not observed.
        lengths : array-like of shape (n_sequences,), optional
            The lengths of the sequences, if ``X`` is one flat run.

        Returns
        -------
        ndarray of shape (n_sequences,)
            ``-inf`` for an impossible sequence, and never NaN.
        """
        sequences = self._read(X, lengths)
        return self._log_probs(sequences, self._scores_ends(sequences))

    def prefix_log_prob(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return the log-probability of beginning with each sequence, shape (n_sequences,)."""
        return self._log_probs(self._read(X, lengths), False)

    def score(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the sum of ``log_prob``, as hmmlearn does."""
        return float(self.log_prob(X, lengths).sum())

    def log_loss(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return nats per predicted event: observed symbols, and ends where ``log_prob`` scores them."""
        sequences = self._read(X, lengths)
        with_ends = self._scores_ends(sequences)
        n_events = int(np.count_nonzero(sequences.codes != GAP)) + with_ends * len(sequences)
        if n_events == 0:
            raise InputError(Argument("X"), " holds nothing to predict. Give at least one observed symbol.")
        return 0.0 - float(self._log_probs(sequences, with_ends).sum()) / n_events

    def predict_next(
        self,
        history: Any = (),
        steps: int = 1,
        *,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> Floats:
        """Return the distribution of a coming event.

        Parameters
        ----------
        history : one sequence
        steps : int
            1 for the next event, 2 for the one after it, and so on.
        inputs : table or dict, optional
            A row for each symbol of ``history``, and then one for each coming step that is known. Further
            steps are predicted without inputs. A dict of single values is the row of every step, past and
            future. Unused columns are ignored.
        attributes : dict, optional
            By default, a history that is a ``Sequences`` brings its own inputs, attributes and actions.
        action : label, or list of labels
            For a controlled model, the action at every coming step, or a plan with one for each. A plan's
            length sets ``steps``.
        actions : list of labels, optional
            For a controlled model, the action before each symbol of ``history``.

        Returns
        -------
        ndarray of shape (n_symbols,), or (n_symbols + 1,) if the model terminates
            In the order of ``alphabet_``. The extra, last entry is the chance of having ended by then.
        """
        sequence = read_history(self, history, actions)
        steps, plan = read_steps(action, self.actions_, steps)
        sequence, future = read_future(self, sequence, inputs, attributes, steps)
        if steps == 1:
            return self._final_distributions(sequence, *plan)[0]
        batch, future, *_ = self._branches(sequence, future._replace(plan=plan))
        return batch.look_ahead(steps, future)

    def top_k(
        self,
        history: Any = (),
        k: int = 5,
        *,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> list[tuple[Any, float]]:
        """Return at most ``k`` pairs of label and probability, likeliest first. ``END`` is the end.

        The other arguments are those of ``predict_next``.
        """
        given = {"inputs": inputs, "attributes": attributes, "action": action, "actions": actions}
        given = {name: value for name, value in given.items() if value is not None}
        return self._top_labels(self.predict_next(history, **given), whole_number(k, "k"))

    def _top_labels(self, distribution: Floats, k: int) -> list[tuple[Any, float]]:
        labels = (*self._alphabet, END)
        return [(labels[i], float(distribution[i])) for i in np.argsort(-distribution, kind="stable")[:k]]

    def predict_each(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return the distribution just before each event that ``log_loss`` counts.

        Returns
        -------
        ndarray of shape (n_events, n_symbols), or (n_events, n_symbols + 1) if the model terminates
            The sequences one after another. Each has a row for every observed symbol, and then one for its
            end if ``log_prob`` scores it. A gap has no row. The columns are those of ``predict_next``.
        """
        sequences = self._read(X, lengths)
        is_scored, size = sequences.events() != GAP, self._block_size
        is_scored[last_positions(sequences)] = self._scores_ends(sequences)
        shape = int(is_scored.sum()), len(self.alphabet_) + bool(self.terminates_)
        check_memory(8 * shape[0] * shape[1], "The predictions", "Pass fewer sequences at a time.")
        rows, filled = np.empty(shape), 0
        for number, block in enumerate(self._distribution_blocks(sequences, size) if len(rows) else ()):
            scored = block[is_scored[number * size : (number + 1) * size]]
            rows[filled : filled + len(scored)], filled = scored, filled + len(scored)
        return rows

    def complete(
        self,
        history: Any = (),
        *,
        k: int = 1,
        length: int | None = None,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> list[tuple[list[Any], float]]:
        """Return the ``k`` likeliest ways for a history to go on, likeliest first.

        The search proves that no other is likelier. If it cannot within a fixed budget of work, it warns,
        and returns the best that a beam search found. The probabilities are exact either way.

        Parameters
        ----------
        history, inputs, attributes, action, actions
            As in ``predict_next``. A plan sets ``length``.
        k : int
            Fewer are returned if fewer are possible.
        length : int, optional
            The length of each, counting ``history``. An endless model needs it. A terminating model stops
            there at the latest, so a result of that length is a prefix, and any shorter one has ended.

        Returns
        -------
        list of (list of labels, float)
            Each sequence, which begins with ``history``, and its probability given the history.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([1], [[1]], [[0.75, 0.25]], alphabet="ab").complete("b", k=2, length=2)
        [(['b', 'a'], 0.75), (['b', 'b'], 0.25)]
        """
        sequence = read_history(self, history, actions)
        if length is None and is_plan(action, self.actions_):
            length = len(sequence.codes) + len(action)
        new = n_to_add(self, length, len(sequence.codes), "history")
        return likeliest(self._continued(sequence, new, inputs, attributes, action), sequence, k, new)

    def chance_of(
        self,
        symbol: Any,
        history: Any = (),
        *,
        within: int | None,
        inputs: Any = None,
        attributes: Any = None,
        action: Any = None,
        actions: Any = None,
    ) -> float:
        """Return the probability that ``symbol`` occurs at least once in the next ``within`` events.

        It is exact for HMMs, operator models, their conversions and n-grams. Any other model sums exactly
        over the ways to get there if they are few, and otherwise over a sample of them that is the same at
        every call. That aims at a standard error of 0.002, and warns above 0.01 or a quarter of the answer.

        Parameters
        ----------
        symbol : label, ``END``, or a set or list of them, of which any one counts
            It must be in ``alphabet_``. Under ``unknown="other"``, ``OTHER`` asks about all other labels.
        history, inputs, attributes, action, actions
            As in ``predict_next``. A plan has ``within`` actions.
        within : int or None
            None means before the end, for a model that terminates.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([1], [[1]], [[0.5, 0.5]], alphabet="ab").chance_of("a", within=3)
        0.875
        """
        is_hit, within = read_question(self, symbol, within)
        sequence = read_history(self, history, actions)
        start = self._continued(sequence, within, inputs, attributes, action)
        return float(chances_within(start, sequence, is_hit, within, FOR_ONE)[0])

    def chance_of_each(
        self, symbol: Any, X: Any, lengths: ArrayLike | None = None, *, within: int | None, action: Any = None
    ) -> Floats:
        """Return ``chance_of`` after every sequence, each of which is taken to be still open.

        Where that is an estimate, this one gets a few milliseconds a sequence, for a standard error of 0.01
        to 0.02. It spends more on one above 0.04, and warns if that is not enough.

        Parameters
        ----------
        symbol, within, action
            As in ``chance_of``.
        X, lengths
            As in ``log_prob``. ``X`` brings any inputs, attributes and past actions.

        Returns
        -------
        ndarray of shape (n_sequences,)
            NaN for a sequence that holds a label outside the alphabet. One warning names those sequences.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> claims = ph.HMM([1, 0], [[0.5, 0.25], [0, 0]], [[1, 0], [0, 1]], "ab", ends=[0.25, 1])
        >>> claims.chance_of_each("b", ["aa", "ab"], within=None)
        array([0.5, 0. ])
        """
        is_hit, within = read_question(self, symbol, within)
        plan, X = read_plan(action, self.actions_, within), list(X) if isinstance(X, Iterator) else X
        try:
            cases = self._read(X, lengths)
            is_known = np.ones(len(cases), bool)
        except UnknownSymbolError:
            is_known = known_cases(cases := as_sequences(X, lengths), self._alphabet)
            cases = self._read(cases[is_known], None)
        chances, is_blank = np.full(len(is_known), np.nan), ends_blank(cases)
        if cases.ids is None:  # So that a message gives a sequence's place in X.
            cases = cases._with(ids=tuple(np.flatnonzero(is_known).tolist()))
        for alike in filter(np.any, (is_blank, ~is_blank)):
            start = self._branches(part := cases[alike], own_future(self, part, plan))
            chances[np.flatnonzero(is_known)[alike]] = chances_within(start, part, is_hit, within, FOR_EACH)
        return chances

    def _branches(self, histories: Sequences, future: Future) -> Branches:
        """Return the empty continuation of each history."""
        owners = np.arange(len(histories))
        return Branches(self._batch(histories, future.rows_at(0, owners)), future, owners)

    def _continued(
        self, history: Sequences, new: int | None, inputs: Any, attributes: Any, action: Any
    ) -> Branches:
        plan = read_plan(action, self.actions_, new)
        history, future = read_future(self, history, inputs, attributes, None if new is None else new + 1)
        return self._branches(history, future._replace(plan=plan))

    def surprise(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return the loss in nats at each symbol, given those before it.

        Returns
        -------
        ndarray of shape (total_length,)
            The sequences one after another, without their ends. It is 0 at a gap, and ``inf`` at an
            impossible symbol.
        """
        sequences = self._read(X, lengths)
        return 0.0 - np.delete(self._event_log_probs(sequences), last_positions(sequences))

    def transform(self, X: Any, lengths: ArrayLike | None = None) -> Floats:
        """Return the state after each symbol, as features.

        Returns
        -------
        ndarray of shape (total_length, state_size)
            The sequences one after another.
        """
        sequences = self._read(X, lengths)
        return np.delete(self._states(sequences), first_positions(sequences), axis=0)

    def filter(self, *, inputs: Any = None, attributes: Any = None) -> Stream:
        """Return a stream, with ``update(symbol)``, ``predict_next()`` and ``state``.

        ``inputs`` is the row for the first prediction, and ``attributes`` that of the sequence. Each is a
        dict by column name, a Series or a table of one row.
        """
        return Stream(self, inputs, attributes)

    def sample(
        self,
        n: int = 1,
        length: int | None = None,
        prefix: Any = (),
        random_state: Seed = None,
        *,
        inputs: Any = None,
        attributes: Any = None,
        actions: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Draw sequences.

        Parameters
        ----------
        n : int
            How many.
        length : int, optional
            The length of each, counting ``prefix``. An endless model needs it. A terminating model stops
            there at the latest, so it gives prefixes.
        prefix : one sequence
            What every sample begins with. It is part of the result.
        random_state : int, Generator or RandomState, optional
        inputs, attributes : optional
            As in ``predict_next``, and the same for every sample. Inputs are not drawn.
        actions : list, callable, dict or "uniform"
            For a controlled model. A list has an action for each symbol, and sets ``length``. It leaves out
            those that ``prefix`` carries. A function takes the history, as a tuple of ``(action, symbol)``,
            and returns an action or probabilities: a list in the order of ``actions_``, or a dict. A dict of
            probabilities, or ``"uniform"``, holds at every step.
        return_states : bool
            For an HMM, whether to return the hidden states too. It does not change the symbols. With it, any
            inputs must cover every step.

        Returns
        -------
        samples : Sequences
            Its ``terminates`` is true only without ``length``. It carries any actions that were taken.
        states : ndarray of shape (total_length,)
            If ``return_states``, the hidden paths, laid out as in ``decode``. They cover the prefix too.

        Examples
        --------
        >>> import psrf_hmm as ph
        >>> ph.HMM([1, 0], [[0, 1], [1, 0]], np.eye(2), "ab").sample(1, 3, return_states=True)[1]
        array([0, 1, 0])
        """
        n, history = whole_number(n, "n", 0), as_history(prefix, self._alphabet)
        request = Request(n, length, history, generator(random_state), inputs, attributes, actions)
        return self._samples_and_states(request) if return_states else self._samples(request)

    def _samples(self, request: Request) -> Sequences:
        n, length, prefix, rng, inputs, attributes, actions = request
        read_action(actions, None)
        new = request.n_new(self, 12)
        if self._input_names():
            drawn = draw(self._continued(prefix, new, inputs, attributes, None), n, new, rng)
        else:
            drawn = self._sample(n, new, prefix, rng)
        whole = with_prefix(prefix.codes, drawn.codes, drawn.offsets)
        return Sequences(*whole, self._alphabet, length is None)

    def _sample(self, n: int, length: int | None, prefix: Sequences, rng: np.random.Generator) -> Sequences:
        """Draw ``n`` continuations of ``prefix``, without it, of at most ``length`` new symbols each."""
        return draw(self._branches(prefix, Future()), n, length, rng)

    def _samples_and_states(self, request: Request) -> tuple[Sequences, Indices]:
        remedy = hidden_states_remedy(self.actions_ is not None)
        raise InputTypeError(f"This model has no hidden states, and so no return_states. {remedy}")

    def summary(self) -> "Summary":
        """Return a short description, which prints as text and shows as tables in a notebook.

        It gives the model's kind and size, its hidden states or its shares, and the parts of f by importance.
        """
        from psrf_hmm.models.summary.contents import summarise

        return summarise(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to exactly ``path``, for ``load``. If this fails, an earlier file stays intact.

        The file holds arrays and JSON, and no code. A learner saves its ``model_``. A subclass of your own
        cannot be saved.
        """
        write_model(self, path)

    def _read(self, X: Any, lengths: ArrayLike | None) -> Sequences:
        sequences = as_sequences(X, lengths, alphabet=self._alphabet)
        if names := self._input_names():
            check_columns(names, sequences)
        return sequences

    def _scores_ends(self, sequences: Sequences) -> bool:
        return bool(self.terminates_) and sequences.terminates is not False
