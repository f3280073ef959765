"""``psrf-hmm inspect``: a model's summary, and the relevance of an f to it."""

from typing import Any

import psrf_hmm as ph
from psrf_hmm.cli import options, vectors
from psrf_hmm.cli.f_syntax import parse_f
from psrf_hmm.cli.model_files import describe_model, is_linear, open_model
from psrf_hmm.cli.output import Style, complain, emit, print_record, shown

_RELEVANCE = ("rank_f", "rank_relevant", "explained", "min_tests", "min_histories")


def inspect(
    model_file: options.Model,
    f: options.F = None,
    trust_pickle: options.TrustPickle = False,
    as_json: options.Json = False,
    as_csv: options.Csv = False,
) -> None:
    """Summarise a model, and with --f the relevance of f to it."""
    style = Style.of(as_json, as_csv)
    model = open_model(model_file, trust_pickle, f)
    if isinstance(model, ph.VectorModel):
        vectors.refuse_flags(f=f)
        details, exact = vectors.describe_states(model), {}
    else:
        details, exact = {"alphabet": list(model.alphabet_)}, _from_oracle(model, f)
    if style is Style.TABLE:
        emit(_summary_text(model, exact))
    else:
        print_record(style, describe_model(model) | details | exact)


def _from_oracle(model: Any, f: str | None) -> dict[str, Any]:
    """Return the rank of a linear model's Hankel matrix, and the relevance of any f."""
    facts, exact = describe_model(model), {}
    # An n-gram's rank is slow to find and may need too much memory, so it is computed only with --f.
    if is_linear(model) and (f is not None or "order" not in facts):
        oracle = ph.HankelOracle(model)
        exact["hankel_rank"] = oracle.rank()
        if f is not None:
            relevance = oracle.relevance(parse_f(f, model.alphabet_, model))
            exact |= {name: getattr(relevance, name) for name in _RELEVANCE}
    elif f is not None and "f" not in facts:
        remedy = "Run convert --to HMM first" if model.actions_ is None else "Fit with --learner Baum-Welch"
        complain("warning", f"The relevance of --f needs a linear model. {remedy}.")
    return exact


def _summary_text(model: Any, exact: dict[str, Any]) -> str:
    """Return the summary with the oracle's figures, and with every label, since flags must spell them."""
    from psrf_hmm.models.summary.layout import Section, Summary
    from psrf_hmm.models.summary.wording import counted

    summary = model.summary()
    *findings, facts = summary.sections
    labels = list(getattr(model, "alphabet_", ()))
    alphabet = ["alphabet", f"{counted(len(labels), 'label')}: {shown(labels)}"]
    facts = facts._replace(rows=[alphabet if row[0] == "alphabet" else row for row in facts.rows])
    oracle = Section("Exact Hankel matrix", [[name, shown(value)] for name, value in exact.items()])
    return str(Summary(summary.title, [*findings, facts, oracle]))
