"""Any other distribution of ``scipy.stats``, which a file knows only by its name."""

from functools import cache
from itertools import product
from typing import Any, ClassVar

import numpy as np

from psrf_hmm.arrays import Flags, Floats
from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.distributions.parametric import Parametric, median_and_scale
from psrf_hmm.models.emissions.ranges import GIVEN, POSITIVE, REAL, Range

_LINKED_SHAPES = (0.5, -0.5, 0.0, 2.0)  # A shape's first guess is among these.


class FromScipy(Parametric):
    """A distribution with SciPy's names for its parameters. ``scipy_kind`` makes a subclass for each.

    ``loc`` is fitted if the support is the whole line, and ``scale`` if it is at least half of it. Both are
    if there is no shape to fit on an interval. A whole-number shape, such as a binomial's, is not fitted.
    """

    _distribution: ClassVar[Any]

    def log_density(self, y: Floats, *values: Any) -> Floats:
        density = self._distribution.logpmf if self.is_discrete else self._distribution.logpdf
        logs = density(y, **dict(zip(self.parameters, values, strict=True)))
        return np.where(logs < np.inf, logs, -np.inf)  # A fit must not put a pole on a value.

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        """Take the best of a few, some of which cover all the values if the support can move."""
        (centres, scales), ones = median_and_scale(y, weights), np.ones(len(weights))
        options: dict[str, Any] = {"loc": [centres, y.min() - np.ptp(y) / 20]}
        options["scale"] = [scales, 1.1 * np.ptp(y), 2.1 * abs(y).max()]
        if "loc" not in self.parameters:
            options["scale"] = [abs(centres), 1.1 * abs(y).max(), 0.9 * abs(y).min()]
        for name, limits in self.parameters.items():
            shapes = getattr(self, name)[0] if limits == GIVEN else limits.inverse(np.array(_LINKED_SHAPES))
            options.setdefault(name, shapes)
        tried = np.array(
            [[ones * each for each in row] for row in product(*map(options.__getitem__, self.parameters))]
        )
        scores = [(weights * self.log_density(y, *row[..., None])).sum(axis=1) for row in tried]
        best = tried[np.fmax(scores, -np.inf).argmax(axis=0), :, np.arange(len(ones))].T
        return tuple(
            row for row, limits in zip(best, self.parameters.values(), strict=True) if limits != GIVEN
        )

    def law(self) -> tuple[str, dict[str, Any]]:
        fields = self.to_fields()
        wholes = (name for name in fields if self.parameters[name] == GIVEN and not (fields[name] % 1).any())
        return self.kind, fields | {name: fields[name].astype(np.int64) for name in wholes}

    def _given_by(self, y: Floats) -> dict[str, Any]:
        return {name: [y.max() + (name == "N")] for name, each in self.parameters.items() if each == GIVEN}

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        if self.is_discrete or not self._distribution.shapes:
            return super()._allowed(values)
        low, high = self.lowest, self.highest  # At an end, most shapes make the density 0 or infinite.
        return (values > low) & (values < high), f"numbers above {low:g} and below {high:g}"

    @classmethod
    def _example(cls, d: int) -> Any:
        choices = [limits.inverse(np.array([1.0, 2.0, -1.0])) for limits in cls.parameters.values()]
        for row in product(*choices) if {*cls.parameters.values()} != {GIVEN} else ():
            if not np.isnan(cls._distribution.support(**dict(zip(cls.parameters, row, strict=True)))[0]):
                return np.array(row)[:, None]
        raise InputError(f"{cls.kind} has no parameter that EM can fit. Choose another distribution.")


@cache
def scipy_kind(name: str) -> Any:
    """Return the class of the distribution that ``scipy.stats`` has under this name, or None."""
    from scipy import stats

    found = vars(stats).get(name)
    if not isinstance(found, stats.rv_continuous | stats.rv_discrete) or found.numargs > len(
        found._shape_info()
    ):
        return None
    is_discrete, low, high = isinstance(found, stats.rv_discrete), float(found.a), float(found.b)
    shapes = {each.name: Range("shape", *map(float, each.endpoints)) for each in found._shape_info()}
    wholes = {each.name: GIVEN for each in found._shape_info() if each.integrality}
    parameters = {name: limits for name, limits in shapes.items() if name not in wholes} | wholes
    n_ends = np.isfinite([low, high]).sum()
    if not is_discrete and (n_ends == 0 or (n_ends == 2 and not shapes)):
        parameters, low, high = {"loc": REAL, "scale": POSITIVE} | parameters, -np.inf, np.inf
    elif not is_discrete and n_ends == 1:
        parameters, low = {"scale": POSITIVE} | parameters, min(low, 0.0)
    facts = {"kind": name, "parameters": parameters, "is_discrete": is_discrete, "_distribution": found}
    return type(name, (FromScipy,), facts | {"lowest": low, "highest": high, "__module__": __name__})


def __getattr__(name: str) -> Any:
    """Let pickle find those classes."""
    if name.startswith("_") or scipy_kind(name) is None:
        raise AttributeError(name)
    return scipy_kind(name)
