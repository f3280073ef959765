"""Reading --f. The text is parsed and never evaluated: only names, calls, +, * and literals are allowed."""

import ast
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psrf_hmm as ph
from psrf_hmm.cli.flags import with_flags
from psrf_hmm.cli.labels import matcher
from psrf_hmm.errors import InputError

if TYPE_CHECKING:
    from psrf_hmm.models.base import SequenceModel
    from psrf_hmm.state.base import StateFunction

# `module:function` is not Python, so it is rewritten as the attribute `module.function`. Strings are skipped.
_IMPORT = re.compile(r"""("[^"]*"|'[^']*')|(?<=[\w]):(?=[^\W\d])(?!None|True|False)""")
_FORMS = "Give a stock function such as 'LastSymbols(2)', module:function, or those joined by + and *."


def parse_f(
    text: str, alphabet: Iterable[Any] = (), model: "SequenceModel | None" = None, flag: str = "--f"
) -> "StateFunction":
    """Return the f that ``text`` names. Its labels are matched to ``alphabet``, and it may name ``model``."""
    try:
        tree = ast.parse(_IMPORT.sub(lambda found: found[1] or ".", text.strip()), mode="eval")
    except (SyntaxError, ValueError):
        raise InputError(f"{flag} {text!r} cannot be read. {_FORMS}") from None
    try:
        return _Reader(tuple(alphabet), model).function(tree.body)
    except (TypeError, ValueError) as error:
        # The arguments inside --f are Python's, so the n of LastSymbols(n) must not become the flag -n.
        raise InputError(f"{flag} {text!r}: {with_flags(error, ())}") from None


def parse_terms(text: str, flag: str, alphabet: Iterable[Any] = (), model: Any = None) -> "StateFunction":
    """Do as ``parse_f``, but take the names of columns too, between commas."""
    if set(text) & set("(+*:") or text.strip().replace("_", "").lower() in map(str.lower, ph.state.__all__):
        return parse_f(text, alphabet, model, flag)
    return ph.state.Inputs(map(str.strip, text.split(",")))


@dataclass(frozen=True)
class _Reader:
    alphabet: tuple[Any, ...]
    model: "SequenceModel | None"

    def function(self, node: ast.expr) -> "StateFunction":
        from psrf_hmm.state.base import as_state_function

        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self.function(node.left) + self.function(node.right)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            return self.function(node.left) * self.function(node.right)
        if isinstance(node, ast.Call):
            return as_state_function(self._called(_named(node.func), node))
        named = _named(node)
        return as_state_function(named() if isinstance(named, type) else named)

    def _called(self, maker: Any, call: ast.Call) -> Any:
        given = inspect.signature(maker).bind(
            *map(self._argument, call.args),
            **{str(keyword.arg): self._argument(keyword.value) for keyword in call.keywords},
        )
        arguments = given.arguments
        if maker in (ph.state.Predictions, ph.state.Belief):
            name = next(iter(arguments))
            if isinstance(arguments[name], str):
                arguments[name] = ph.load(arguments[name])
            if "tests" in arguments:
                match = matcher(getattr(arguments[name], "alphabet_", ()))
                arguments["tests"] = [list(map(match, test)) for test in arguments["tests"]]
        elif maker is ph.state.RunningMean and isinstance(values := arguments["values"], dict):
            match = matcher(self.alphabet)
            arguments["values"] = {match(label): reading for label, reading in values.items()}
        return maker(*given.args, **given.kwargs)

    def _argument(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return _named(node)
        if isinstance(node, ast.Name) and node.id == "model":
            if self.model is None:
                raise InputError("there is no model here. Give the path of a model file in quotation marks.")
            return self.model
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise InputError(
                f"{ast.unparse(node)} is not a number, a quoted string, or a list or dict of those."
            ) from None


def _named(node: ast.expr) -> Any:
    if isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", module := ast.unparse(node.value)):
        return _imported(module, node.attr)
    stock = [name for name in ph.state.__all__ if name != "StateFunction"]
    for name in stock:
        if isinstance(node, ast.Name) and node.id.replace("_", "").lower() == name.lower():
            return getattr(ph.state, name)
    raise InputError(f"{ast.unparse(node)} is not one of {', '.join(stock)}. {_FORMS}")


def _imported(module: str, name: str) -> Any:
    module = module.removesuffix(".py")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(
            f"cannot import {name} from {module} ({type(error).__name__}: {error}). The module must be in "
            "the current folder, or installed."
        ) from None
