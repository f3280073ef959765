"""Adapters for hmmlearn and pomegranate. This module imports the latter, which is optional, on demand."""

from pathlib import Path
from typing import Any


def require_pomegranate() -> None:
    """Import pomegranate 1.x, which takes seconds, or raise an ``ImportError`` that says how to get it."""
    try:
        from pomegranate.hmm import DenseHMM  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "This needs pomegranate 1.x, which is optional because it brings PyTorch. "
            "Install it with: pip install pomegranate"
        ) from error


def load_torch_file(path: Path) -> Any:
    """Unpickle what ``torch.save`` wrote, which is how pomegranate's models are kept. It can run any code."""
    require_pomegranate()
    import torch

    return torch.load(path, map_location="cpu", weights_only=False)
