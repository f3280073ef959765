"""Rewording the library's messages, which name Python arguments, for someone who types flags."""

import re
import shlex

_PHRASES = {
    r"Fit with an alphabet= that lists it, or with unknown='other'": "Correct it, or fit with --other",
    r" \(np\.digitize, .*? in alphabet=": "",
    r"Give length, as in sample\(10, length=5\)": "Give --length",
    r"The result's discretize\(X, lengths\) then": "The result then",
    r"This model reads bins: .* first": "Give numbers, or the names of the model's bins",
    r"Approximate it first, with to_hmm\(model, n_states\)": "Run convert --to HMM --states N first",
    r"to_hmm\(model, n_states\)": "convert --to HMM",
    r"HankelOracle\(model\)\.relevance\(f\)\.explained": "explained, in inspect --f",
    r"Lower n or length": "Lower -n or --length",
    r"^length(?= is)|(?<=[Gg]ive )length": "--length",
    r"^rank(?= is)": "--rank",
    r"\bX(?= holds| looks like)": "The data",
    r"For one sequence of these symbols, pass \[X\].* in X\]": (
        "For one sequence of these, give --format long --no-header. For characters, give --format characters"
    ),
    r"Load it and use as_sequences": "Write a sequence a line",
    r"load\(path, f=\.\.\.\)": "--f module:function",
    r"model\.save wrote\..*from_pomegranate": "fit or convert wrote, pomegranate 0.x JSON, or a pickle",
    r"\bn_states\b": "--states",
    r"\bn_restarts\b": "--restarts",
    r"\b[Ll]eave drop_ends=False": "leave out --drop-ends",
    r"\bunknown='other'": "--other",
}
_SAME_NAME = (
    "format|id_column|symbol_column|order_column|columns|header|date_format|missing|terminates|bins|alphabet|"
    "drop_ends|normalize"
)
_ARGUMENT = rf"\b(?:{_SAME_NAME})=(?:'[^']*'|\[[^=]*?\](?!\]|, [\[\dN])|\w*)"
_QUOTED = r"(?<!\w)'[^']*'(?!\w)"  # A user's own text, which stays as it is.
_PATTERN = re.compile("|".join(f"({pattern})" for pattern in [*_PHRASES, _ARGUMENT, _QUOTED]))


def with_flags(message: str) -> str:
    """Return the message with flags in place of Python's arguments."""
    return _PATTERN.sub(_reworded, message)


def _reworded(found: re.Match[str]) -> str:
    index = (found.lastindex or 0) - 1
    if index < len(_PHRASES):
        return list(_PHRASES.values())[index]
    if index > len(_PHRASES):
        return found[0]
    name, _, value = found[0].partition("=")
    flag = ("--no-" if value == "False" else "--") + name.replace("_", "-")
    return flag if value in ("", "True", "False") else flag + " " + shlex.quote(value.strip("'"))
