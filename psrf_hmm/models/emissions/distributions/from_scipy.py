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
    _shape_step = 1e-4

    def log_density(self, y: Floats, *values: Any) -> Floats:
        density = self._distribution.logpmf if self.is_discrete else self._distribution.logpdf
        logs = density(y, **dict(zip(self.parameters, values, strict=True)))
        return np.where(logs < np.inf, logs, -np.inf)  # A fit must not put a pole on a value.

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        """Take the best of a few, some of which cover all the values if the support can move.

        If a shape may have either sign, give the best of each, since EM may be unable to pass through 0.
        """
        (centres, scales), ones = median_and_scale(y, weights), np.ones(len(weights))
        options: dict[str, Any] = {"scale": [abs(centres), 1.1 * abs(y).max(), 0.9 * abs(y).min()]}
        if "loc" in self.parameters:  # The median is one of the values, at which a density may have a cusp.
            options["loc"] = [centres + scales / 1000, y.min() - np.ptp(y) / 20]
            options["scale"] = [scales, 1.1 * np.ptp(y), 2.1 * abs(y).max()]
        for name, limits in self.parameters.items():
            shapes = () if limits == GIVEN else limits.inverse(np.array(_LINKED_SHAPES))
            options.setdefault(name, [getattr(self, name)[0, 0], *shapes])
        rows = product(*(options[name] for name in self.parameters))
        tried = np.array([[ones * each for each in row] for row in rows])
        scores = np.fmax([np.vecdot(weights, self.log_density(y, *row[..., None])) for row in tried], -1e300)
        is_negative = (tried[:, int("loc" in self.parameters) :, 0] < 0).any(axis=1, keepdims=True)
        best = [np.where(is_negative == side, scores, -np.inf).argmax(0) for side in np.unique(is_negative)]
        values = np.moveaxis(tried[best, :, np.arange(len(ones))], -1, 0)
        return tuple(each for each, own in zip(values, self.parameters.values(), strict=True) if own != GIVEN)

    def law(self) -> tuple[str, dict[str, Any]]:
        fields = self.to_fields()
        wholes = (name for name in fields if self.parameters[name] == GIVEN and not (fields[name] % 1).any())
        return self.kind, fields | {name: fields[name].astype(np.int64) for name in wholes}

    def _given_by(self, y: Floats) -> dict[str, Any]:
        """The data suggests a whole-number shape only if that alone says where the support ends."""
        names, top = [name for name, each in self.parameters.items() if each == GIVEN], max(y.max(), 1)
        for size in (top, top + 1) if len(names) == 1 and self.is_discrete else ():
            if self._distribution.support(**self.to_fields() | {names[0]: size})[1] == top:
                return {names[0]: [size]}
        if names:
            raise InputError(f"EM cannot fit the whole numbers {names} of {self.kind}. Give them in an init.")
        return {}

    @np.errstate(all="ignore")
    def _check_fitted(self, y: Floats) -> None:
        """Derivatives cannot carry a jump, a pole or a hole in the density past a value."""
        if self.is_discrete:
            return
        fields, ends = self.to_fields(), np.array(self._scipy("support"))
        nudged = {name: 1.001 * fields[name] + 1e-6 for name in fields if self.parameters[name] != GIVEN}
        inwards, loc = np.reshape([1, -1], (2, 1, 1)) * fields.get("scale", 1), fields.get("loc", np.nan)
        near, farther = (self._scipy("pdf", ends + size * inwards) for size in (1e-9, 1e-6))
        moves = ends != self._distribution.support(**fields | nudged)
        low, high = ends + moves * inwards * 2 * self._shape_step  # Finite differences must not cross an end.
        is_stuck = not ((low <= y) & (y <= high)).any(axis=0).all()
        has_hole = (low < loc) & (loc < high) & np.isinf(self._scipy("logpdf", loc))
        if is_stuck or (has_hole | moves & (near > farther / 2)).any():
            raise InputError(
                f"EM cannot fit {self.kind} to this column, because its parameters move a point where the "
                "density jumps, or is 0 or infinite. Choose a smooth distribution, such as beta for values "
                "scaled to lie between 0 and 1, or give an init and fixed='emissions'."
            )

    def _allowed(self, values: Floats) -> tuple[Flags, str]:
        if self.is_discrete or not self._distribution.shapes:
            return super()._allowed(values)
        low, high = self.lowest, self.highest  # At an end, most shapes make the density 0 or infinite.
        return (values > low) & (values < high), f"numbers above {low:g} and below {high:g}"

    @classmethod
    def _example(cls, d: int) -> Any:
        """Prefer shapes that EM can fit. If none is found, refuse before the search."""
        refusal = InputError(f"{cls.kind} has no parameter that EM can fit. Choose another distribution.")
        links = np.array([1.0, 2.0, -1.0])
        choices = [
            [1.0] if each in (REAL, POSITIVE) else each.inverse(links) for each in cls.parameters.values()
        ]
        for row in product(*choices) if {*cls.parameters.values()} != {GIVEN} else ():
            if not np.isnan(cls._distribution.support(**dict(zip(cls.parameters, row, strict=True)))[0]):
                try:
                    cls(None, *np.array(row)[:, None])._check_fitted(np.empty(0))
                    return np.array(row)[:, None]
                except InputError as error:
                    refusal = error
        raise refusal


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
