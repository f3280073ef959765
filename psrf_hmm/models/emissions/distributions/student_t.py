"""Numbers with heavy tails, such as returns."""

from typing import Any

import numpy as np
from scipy.special import poch

from psrf_hmm.arrays import Floats
from psrf_hmm.models.emissions.distributions.parametric import Parametric, median_and_scale
from psrf_hmm.models.emissions.ranges import POSITIVE, REAL


class StudentT(Parametric):
    """Student's t with ``degrees`` of freedom, times ``scales``, plus ``locations``."""

    kind = "student_t"
    parameters = {"locations": REAL, "scales": POSITIVE, "degrees": POSITIVE}
    locations: Floats
    scales: Floats
    degrees: Floats

    def log_density(self, y: Floats, locations: Floats, scales: Floats, degrees: Floats) -> Floats:
        widths, logs = scales * np.sqrt(degrees), y - locations
        logs *= 1 / widths
        np.log1p(np.square(logs, out=logs), out=logs)
        logs *= -(degrees + 1) / 2
        logs += np.log(poch(degrees / 2, 0.5) / (widths * np.pi**0.5))
        return logs

    def guess(self, y: Floats, weights: Floats) -> tuple[Any, ...]:
        return *median_and_scale(y, weights), 5.0

    def law(self) -> tuple[str, dict[str, Any]]:
        return "t", {"df": self.degrees, "loc": self.locations, "scale": self.scales}
