"""Channels whose location follows m real terms z, which are the last m columns of each row."""

from psrf_hmm.errors import InputError
from psrf_hmm.models.emissions.base import Channel
from psrf_hmm.models.emissions.gaussian import Gaussian
from psrf_hmm.models.emissions.outcomes import Bernoulli, Categorical
from psrf_hmm.models.emissions.regression.base import Regression
from psrf_hmm.models.emissions.regression.linear import Linear
from psrf_hmm.models.emissions.regression.located import Located
from psrf_hmm.models.emissions.regression.logit import Logit


def regressed(channel: Channel, n_terms: int) -> list[Regression]:
    """Return regressions that hold the channel's columns, and emit as it does: all coefficients are 0."""
    if isinstance(channel, Gaussian):
        return [Linear.of(channel, n_terms)]
    kind = Logit if isinstance(channel, Bernoulli | Categorical) else Located
    if kind is Located and not hasattr(channel, "log_density"):
        raise InputError(
            f"A {channel.kind} channel cannot follow inputs. Give a mixture more states with one Gaussian "
            "each, and give each outcome of a multinomial a 'poisson' column."
        )
    if len(channel.columns) == 1:
        return [kind.of(channel, n_terms)]
    columns = zip(channel.columns, channel.means.T[..., None], strict=True)
    return [kind.of(type(channel)([column], means), n_terms) for column, means in columns]  # type: ignore[call-arg]
