"""Reading --f. The text is parsed and never evaluated: only names, calls, +, * and literals are allowed."""

import ast
import importlib
import inspect
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

import psrf_hmm as ph
from psrf_hmm.cli.flags import with_flags
from psrf_hmm.cli.labels import matcher
from psrf_hmm.errors import InputError

# `module:function` is not Python, so it is rewritten as the attribute `module.function`. Strings are skipped.
_IMPORT = re.compile(r"""("[^"]*"|'[^']*')|(?<=[\w]):(?=[^\W\d])(?!None|True|False)""")
_FORMS = "Give a stock function such as 'LastSymbols(2)', module:function, or those joined by + and *."


def parse_f(text: str, alphabet: Iterable[Any] = (), model: Any = None, flag: str = "--f") -> Any:
    """Return the f that ``text`` names. Its labels are matched to ``alphabet``, and it may name ``model``."""
    try:
        tree = ast.parse(_IMPORT.sub(lambda found: found[1] or ".", text.strip()), mode="eval")
    except (SyntaxError, ValueError):
        raise InputError(f"{flag} {text!r} cannot be read. {_FORMS}") from None
    try:
        return _function(tree.body, tuple(alphabet), model)
    except (TypeError, ValueError) as error:
        # The arguments inside --f are Python's, so the n of LastSymbols(n) must not become the flag -n.
        raise InputError(f"{flag} {text!r}: {with_flags(error, ())}") from None


def parse_terms(text: str, flag: str, alphabet: Iterable[Any] = (), model: Any = None) -> Any:
    """Do as ``parse_f``, but take the names of columns too, between commas."""
    if set(text) & set("(+*:") or text.strip().replace("_", "").lower() in map(str.lower, ph.state.__all__):
        return parse_f(text, alphabet, model, flag)
    return ph.state.Inputs(map(str.strip, text.split(",")))


def _function(node: ast.expr, alphabet: tuple[Any, ...], model: Any) -> Any:
    from psrf_hmm.state.base import as_state_function

    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
        left, right = (_function(side, alphabet, model) for side in (node.left, node.right))
        return left + right if isinstance(node.op, ast.Add) else left * right
    if not isinstance(node, ast.Call):
        return as_state_function(named() if isinstance(named := _named(node), type) else named)
    given = inspect.signature(maker := _named(node.func)).bind(
        *(_argument(each, model) for each in node.args),
        **{str(keyword.arg): _argument(keyword.value, model) for keyword in node.keywords},
    )
    arguments = given.arguments
    if maker in (ph.state.Predictions, ph.state.Belief):
        if isinstance(arguments[name := next(iter(arguments))], str):
            arguments[name] = ph.load(arguments[name])
        if "tests" in arguments:
            match = matcher(getattr(arguments[name], "alphabet_", ()))
            arguments["tests"] = [list(map(match, test)) for test in arguments["tests"]]
    elif maker is ph.state.RunningMean and isinstance(values := arguments["values"], dict):
        arguments["values"] = dict(zip(map(matcher(alphabet), values), values.values(), strict=True))
    return as_state_function(maker(*given.args, **given.kwargs))


def _argument(node: ast.expr, model: Any) -> Any:
    if (text := ast.unparse(node)) == "model":
        if model is None:
            raise InputError("there is no model here. Give the path of a model file in quotation marks.")
        return model
    if isinstance(node, ast.Attribute):
        return _named(node)
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise InputError(f"{text} is not a number, a quoted string, or a list or dict of those.") from None


def _named(node: ast.expr) -> Any:
    """Return a stock function, or one of the user's own."""
    text, stock = ast.unparse(node), {name.lower(): name for name in ph.state.__all__}
    del stock["statefunction"]
    if name := stock.get(text.replace("_", "").lower()):
        return getattr(ph.state, name)
    module, _, name = text.rpartition(".")
    if not (isinstance(node, ast.Attribute) and re.fullmatch(r"[\w.]+", module)):
        raise InputError(f"{text} is not one of {', '.join(stock.values())}. {_FORMS}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return getattr(importlib.import_module(module.removesuffix(".py")), name)
    except Exception as error:  # The user's module may raise anything.
        raise InputError(
            f"cannot import {name} from {module} ({type(error).__name__}: {error}). The module must be in "
            "the current folder, or installed."
        ) from None
