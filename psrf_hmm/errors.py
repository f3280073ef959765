"""The errors and warnings that the library raises."""


class InputError(ValueError):
    """An argument has a value that cannot be used."""


class InputTypeError(TypeError):
    """An argument is of a kind that cannot be used."""


class UnknownSymbolError(InputError):
    """A sequence holds a label that is not in the alphabet."""


class StateFunctionError(InputError):
    """A state function returned something other than a finite vector of fixed length."""


class TooLargeError(InputError):
    """A request would need more memory than the machine has."""


class NotFittedError(ValueError, AttributeError):
    """A learner was used before ``fit``. It has the bases of scikit-learn's error of that name."""


class PsrfWarning(UserWarning):
    """The result stands, but may not be what was meant."""
