"""The model that looks ahead for a baseline: an n-gram, corrected by what is left of f without the inputs."""

from psrf_hmm.arrays import Floats
from psrf_hmm.kernels.threads import count_threads
from psrf_hmm.learning.baselines.ngram import choose_ngram, fit_ngram
from psrf_hmm.learning.estimator import Learner
from psrf_hmm.learning.outlook import with_outlook
from psrf_hmm.learning.readout.stage import Candidate, Training
from psrf_hmm.models.base import SequenceModel
from psrf_hmm.models.ensemble.mixture import MixtureModel
from psrf_hmm.sequences.ragged import Sequences
from psrf_hmm.sequences.splitting import Weighted, hold_out
from psrf_hmm.state.base import StateFunction

_N_FOLDS = 5


def looking_ahead(
    learner: Learner, model: SequenceModel, f: StateFunction | None, data: Weighted
) -> SequenceModel:
    """Return a baseline's model, with one that looks ahead for it if its bound ``f`` reads inputs."""

    def fit_blind(blind_f: StateFunction | None, steady: Sequences) -> SequenceModel:
        from psrf_hmm.learning.readout.fit import readout_stage  # Most fits do not need its trees.

        blind_data, rng = Weighted(steady, data.weights), learner._rng()
        choice = choose_ngram(hold_out(*blind_data, _N_FOLDS, rng))

        def refit(sequences: Sequences, weights: Floats) -> list[MixtureModel]:
            return [MixtureModel({"n-gram": fit_ngram(sequences, weights, *choice)}, {"n-gram": 1.0})]

        bound = None if blind_f is None else blind_f.bind(blind_data.as_one)
        training = Training(blind_data, bound, rng, count_threads(learner.n_jobs))
        return readout_stage(Candidate(refit, lambda _: refit(*blind_data)[0]), training)

    return with_outlook(model, f, data.sequences, fit_blind)
