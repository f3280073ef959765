"""The optional libraries."""


def require_pomegranate() -> None:
    """Import pomegranate 1.x, which takes seconds, or raise an ``ImportError`` that says how to get it."""
    try:
        from pomegranate.hmm import DenseHMM  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "This needs pomegranate 1.x, which is optional because it brings PyTorch. "
            "Install it with: pip install pomegranate"
        ) from error
