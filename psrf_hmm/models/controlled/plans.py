"""Reading the actions that a caller names: one, a plan of several, or a policy."""

from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from psrf_hmm.arrays import Codes, Floats
from psrf_hmm.errors import Argument, InputError, InputTypeError
from psrf_hmm.models.parameters import as_distributions
from psrf_hmm.sequences.actions import action_code
from psrf_hmm.sequences.alphabet import Alphabet, plain_label

History = tuple[tuple[Any, Any], ...]


def no_actions_error(remedy: str) -> InputError:
    """Explain that a controlled model cannot do without actions."""
    return InputError(f"This model predicts symbols given actions, and an action is missing. {remedy}")


def required_action(action: Any, known: Alphabet) -> int:
    """Return the place of one action among those that are known."""
    if action is None:
        raise no_actions_error(f"Give action=, such as action={known[0]!r}.")
    return action_code(plain_label(action), known)


def action_codes(actions: Any, known: Alphabet) -> Codes:
    """Return the places of a list of actions."""
    if not isinstance(actions, Iterable) or isinstance(actions, Mapping | Set):
        raise InputTypeError(Argument("actions"), f" is {actions!r}. Give a list of actions.")
    if isinstance(actions, str) and actions in known:
        actions = [actions]
    return np.array([required_action(action, known) for action in actions], np.int32)


def is_plan(action: Any, known: Alphabet) -> bool:
    """Say whether ``action`` is a list of actions, and not a single one."""
    return plain_label(action) not in known and bool(isinstance(action, list | tuple) or np.ndim(action))


def read_plan(action: Any, steps: int, known: Alphabet) -> list[int]:
    """Return an action for each coming step. One action holds for all, and a list sets the number."""
    if not is_plan(action, known):
        return [required_action(action, known)] * steps
    plan: list[int] = action_codes(action, known).tolist()
    if not plan or steps not in (1, len(plan)):
        raise InputError(f"action lists {len(plan)} actions, and steps is {steps}. Give one for each step.")
    return plan


def drawn(chances: Floats, rng: np.random.Generator) -> Codes:
    """Draw a column from each row of ``chances``."""
    bounds = chances.cumsum(axis=1)
    return (bounds <= rng.random((len(bounds), 1)) * bounds[:, -1:]).sum(axis=1, dtype=np.int32)


class Policy:
    """Chooses the actions of a batch of samples.

    Attributes
    ----------
    plan : ndarray of int, or None
        The actions, if they were listed.
    reads_history : bool
        Whether ``choose`` needs the histories.
    """

    def __init__(self, actions: Any, known: Alphabet) -> None:
        if actions is None:
            raise no_actions_error("Give actions=: a list of them, a policy, or 'uniform'.")
        self._known, self._function = known, actions
        self.reads_history = callable(actions)
        self.plan: Codes | None = None
        self._shares = np.full(len(known), 1 / len(known))
        if isinstance(actions, Mapping):
            self._shares = as_distributions(self._row(actions), "actions", (len(known),))
        elif not self.reads_history and not (isinstance(actions, str) and actions == "uniform"):
            self.plan = action_codes(actions, known)

    def choose(self, step: int, n: int, histories: list[History], rng: np.random.Generator) -> Codes:
        """Return the action of each of ``n`` samples, at a position counted from their start."""
        if self.plan is not None:
            return np.full(n, self.plan[step], np.int32)
        if not self.reads_history:
            return rng.choice(len(self._known), n, p=self._shares).astype(np.int32)
        codes, undecided, rows = np.empty(n, np.int32), [], []
        for index, history in enumerate(histories):
            choice = self._function(history)
            if isinstance(choice, list | np.ndarray | Mapping) or (
                isinstance(choice, tuple) and choice not in self._known
            ):
                undecided.append(index)
                rows.append(self._row(choice))
            elif choice is None:
                raise InputError("The policy returned None. Return an action, or a probability for each.")
            else:
                codes[index] = required_action(choice, self._known)
        if rows:
            shape = len(rows), len(self._known)
            codes[undecided] = drawn(as_distributions(rows, "what the policy returned", shape), rng)
        return codes

    def _row(self, chances: Any) -> Any:
        if not isinstance(chances, Mapping):
            return np.array(chances, ndmin=1) if isinstance(chances, np.ndarray) else list(chances)
        row = [0.0] * len(self._known)
        for action, chance in chances.items():
            row[required_action(action, self._known)] = chance
        return row
