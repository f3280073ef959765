"""``psrf-hmm inspect``: a model's kind and size, and the relevance of an f to it."""

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.model_files import describe_model, is_linear, open_model
from psrf_hmm.cli.output import Style, complain, print_record

_RELEVANCE = ("rank_f", "rank_relevant", "explained", "min_tests", "min_histories")


def inspect(
    model_file: options.Model,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Describe a model, and with --f the relevance of f to it."""
    style = Style.of(as_json, as_csv)
    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(f=f)
        print_record(style, describe_model(model) | vectors.describe_states(model))
        return
    facts = describe_model(model) | {"alphabet": list(model.alphabet_)}
    # An n-gram's rank is slow to find and may need too much memory, so it is computed only with --f.
    if is_linear(model) and (f is not None or "order" not in facts):
        oracle = ph.HankelOracle(model)
        facts["hankel_rank"] = oracle.rank()
        if f is not None:
            relevance = oracle.relevance(parse_f(f, model.alphabet_, model))
            facts |= {name: getattr(relevance, name) for name in _RELEVANCE}
    elif f is not None and "f" not in facts:
        remedy = "Run convert --to HMM first" if model.actions_ is None else "Fit with --learner Baum-Welch"
        complain("warning", f"The relevance of --f needs a linear model. {remedy}.")
    print_record(style, facts)
