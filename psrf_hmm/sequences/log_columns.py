"""Recognising the columns of an event log by their usual names."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_USUAL_NAMES = {
    "id": r"id|caseconceptname|(case|trace|session|user)(id)?|(seq|sequence)id",
    "series": r"id|(case|trace|session|user|seq|sequence|series|subject)(id)?",
    "symbol": r"activity(name)?|conceptname|event|symbol|state|action",
    "order": r"(complete|time)?timestamp|time|date|datetime|step|position",
    "status": r"activity(name)?|event|symbol|state|status",
    "begin": r"begin|start|from",
    "end": r"end|stop|to|until",
}


def usual_column(names: Iterable[Any], role: str) -> list[int]:
    """Return the columns whose names are usual for a role in an event log or a table of spells."""
    plain = (re.sub(r"[\W_]", "", str(name).lower()) for name in names)
    return [place for place, name in enumerate(plain) if re.fullmatch(_USUAL_NAMES[role], name)]


def is_log_header(names: Sequence[Any]) -> bool:
    """Say whether the names are those of an event log."""
    return bool(usual_column(names, "id")) and bool(usual_column(names, "symbol"))
