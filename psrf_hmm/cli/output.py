"""What commands print. Results go to standard output, all else to standard error. None is markup."""

import json
import math
from typing import Any

import typer


def complain(kind: str, message: str) -> None:
    """Print an error or a warning as one line."""
    typer.echo(f"{kind}: {' '.join(message.split())}", err=True)


def print_json(value: Any) -> None:
    """Print strict JSON, in which a missing number is null and an infinite one is a string."""
    typer.echo(json.dumps(_strict(value), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
