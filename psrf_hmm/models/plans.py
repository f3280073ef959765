"""Reading the actions that a caller names: one, a plan of several, or a policy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from itertools import count
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.limits import whole_number
from psrf_hmm.models.parameters import as_distributions
from psrf_hmm.sequences.actions import action_code, pair_alphabet
from psrf_hmm.sequences.alphabet import Alphabet, plain_label
from psrf_hmm.sequences.ragged import Sequences

# Takes any action of each sample that has not ended, and draws the event that follows it.
Responder = Callable[[Any], Codes]
_CHANCES = list | np.ndarray | Mapping


def no_actions_error(remedy: str) -> InputError:
    """Explain that a controlled model cannot do without actions."""
    return InputError(f"This model predicts symbols given actions, and an action is missing. {remedy}")


def read_action(action: Any, known: Alphabet | None) -> Any:
    """Return the place of the action that a controlled model needs, and refuse one for any other model."""
    if known is None and action is not None:
        raise InputTypeError("This model takes no actions. Leave them out, or fit it to data that has some.")
    if known is not None and action is None:
        raise no_actions_error(f"Give action=, such as action={known[0]!r}.")
    return None if known is None else action_code(plain_label(action), known)


def action_codes(actions: Any, known: Alphabet) -> Codes:
    """Return the places of a list of actions."""
    if not isinstance(actions, Iterable) or isinstance(actions, Mapping | Set):
        raise InputTypeError(Argument("actions"), f" is {actions!r}. Give a list of actions.")
    actions = [actions] if isinstance(actions, str) and actions in known else actions
    return np.array([read_action(action, known) for action in actions], np.int32)


def is_plan(action: Any, known: Alphabet | None) -> bool:
    """Say whether ``action`` is a list of a controlled model's actions, and not a single one."""
    if known is None or plain_label(action) in known:
        return False
    return bool(isinstance(action, list | tuple) or np.ndim(action))


def read_steps(action: Any, known: Alphabet | None, steps: int) -> tuple[int, list[int]]:
    """Return how many steps ahead to predict, and their actions. A plan sets ``steps``, if that is 1."""
    steps = whole_number(steps, "steps")
    steps = max(len(action), 1) if steps == 1 and is_plan(action, known) else steps
    return steps, read_plan(action, known, steps)


def read_plan(action: Any, known: Alphabet | None, steps: int | None) -> list[int]:
    """Return the actions of the coming steps: one for each, one that holds for all, or none."""
    if known is None or not is_plan(action, known):
        code = 0 if known is not None and steps == 0 else read_action(action, known)
        return [] if code is None else [code]
    if len(action) != steps:
        fault = f"action lists {len(action)} actions, and {steps} steps are to come."
        raise InputError(fault, " Give one for each step.")
    return action_codes(action, known).tolist() or [0]


def drawn(chances: Floats, rng: np.random.Generator) -> Codes:
    """Draw a column from each row of ``chances``."""
    bounds = chances.cumsum(axis=1)
    return (bounds <= rng.random((len(bounds), 1)) * bounds[:, -1:]).sum(axis=1, dtype=np.int32)


class Policy:
    """Chooses the actions of a batch of samples. ``plan`` holds them, if they were listed."""

    def __init__(self, actions: Any, known: Alphabet) -> None:
        if actions is None:
            raise no_actions_error("Give actions=: a list of them, a policy, or 'uniform'.")
        self._known, self._function, self._reads_history = known, actions, callable(actions)
        self.plan: Codes | None = None
        self._shares = np.full(len(known), 1 / len(known))
        if isinstance(actions, Mapping):
            self._shares = as_distributions(self._row(actions), "actions", (len(known),))
        elif not self._reads_history and not (isinstance(actions, str) and actions == "uniform"):
            self.plan = action_codes(actions, known)

    def play(
        self, respond: Responder, n: int, taken: Codes, prefix: Sequences, rng: np.random.Generator
    ) -> Iterator[Codes]:
        """Yield the next pair (action, symbol) of each sample that goes on. The last code is the end."""
        pairs, end = pair_alphabet(self._known, prefix.alphabet), len(prefix.alphabet)
        begun = tuple(zip(map(self._known.__getitem__, taken.tolist()), prefix[0], strict=True))
        histories = [begun] * n * self._reads_history
        for step in count(len(begun)):
            actions = self._choose(step, n, histories, rng)
            goes = (events := respond(actions)) < end
            codes, n = np.where(goes, actions * end + events, len(pairs)), int(np.count_nonzero(goes))
            yield codes
            steps = zip(histories, codes.tolist() if histories else (), strict=True)
            histories = [(*history, pairs[code]) for history, code in steps if code < len(pairs)]

    def _choose(self, step: int, n: int, histories: list[Any], rng: np.random.Generator) -> Codes:
        """Return the action of each of ``n`` samples, at a position counted from their start."""
        if self.plan is not None:
            return np.full(n, self.plan[step], np.int32)
        if not self._reads_history:
            return rng.choice(len(self._known), n, p=self._shares).astype(np.int32)
        codes, rows, known = np.empty(n, np.int32), {}, self._known
        for index, choice in enumerate(map(self._function, histories)):
            if isinstance(choice, _CHANCES) or (isinstance(choice, tuple) and choice not in known):
                rows[index] = self._row(choice)
            elif choice is None:
                raise InputError("The policy returned None. Return an action, or a probability for each.")
            else:
                codes[index] = read_action(choice, known)
        if rows:
            chances = as_distributions([*rows.values()], "what the policy returned", (len(rows), len(known)))
            codes[list(rows)] = drawn(chances, rng)
        return codes

    def _row(self, chances: Any) -> Any:
        if not isinstance(chances, Mapping):
            return np.array(chances, ndmin=1) if isinstance(chances, np.ndarray) else list(chances)
        row = [0.0] * len(self._known)
        for action, chance in chances.items():
            row[read_action(action, self._known)] = chance
        return row
