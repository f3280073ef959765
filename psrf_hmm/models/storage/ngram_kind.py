"""The record of an n-gram model. Its kernels follow the trie's links unchecked, so all are checked here."""

import numpy as np

from psrf_hmm.arrays import sum_by
from psrf_hmm.models.ngram import NGramModel, Trie
from psrf_hmm.models.parameters import ROUNDING
from psrf_hmm.models.storage.records import Fields, Kind, Record, Writer, describe_labels


def _describe(model: NGramModel, writer: Writer) -> Fields:
    return {
        "alphabet": describe_labels(model.alphabet_),
        "terminates": bool(model.terminates_),
        "order": int(model.order),
        "first_children": model.trie.first_children,
        "symbols": model.trie.symbols,
        "suffixes": model.trie.suffixes,
        "backoffs": model.trie.backoffs,
        "probabilities": model.trie.probabilities,
    }


def _restore(record: Record) -> NGramModel:
    alphabet, terminates = record.alphabet(), record.value("terminates", bool)
    symbols = record.array("symbols", None, dtype=np.int32)
    trie = Trie(
        record.array("first_children", len(symbols) + 1, dtype=np.int64),
        symbols,
        record.array("suffixes", len(symbols), dtype=np.int32),
        record.array("backoffs", len(symbols)),
        record.array("probabilities", len(symbols)),
    )
    _check_trie(record, trie, len(alphabet), len(alphabet) + terminates)
    return NGramModel(trie, record.count("order", 1), alphabet, terminates)


def _check_trie(record: Record, trie: Trie, n_symbols: int, n_events: int) -> None:
    firsts, symbols, suffixes, backoffs, probabilities = trie
    n_nodes, n_short = len(symbols), n_symbols + 3  # The root, the symbols, the end and the start mark.
    nodes = np.arange(n_nodes)
    record.require(
        n_nodes >= n_short
        and (firsts[0], firsts[1], firsts[-1]) == (1, n_short, n_nodes)
        and (firsts[1:] >= firsts[:-1]).all()
        and (firsts[:-1] > nodes).all(),
        "first_children do not form a tree",
    )
    parents, longer = np.append(0, np.repeat(nodes, np.diff(firsts))), slice(n_short, None)
    record.require(
        (symbols[:n_short] == nodes[:n_short] - 1).all()
        and ((symbols[longer] >= 0) & (symbols[longer] < n_events)).all()
        and ((np.diff(symbols) > 0) | (np.diff(parents) > 0)).all(),
        "symbols are out of range or out of order",
    )
    record.require(
        suffixes[0] == -1
        and ((suffixes >= 0) & (suffixes < nodes))[1:].all()
        and not suffixes[1:n_short].any()
        and (symbols[suffixes[longer]] == symbols[longer]).all()
        and (parents[suffixes[longer]] == suffixes[parents[longer]]).all(),
        "suffixes do not lead to the shorter grams",
    )
    own = (probabilities - backoffs[parents] * probabilities[suffixes])[longer]
    totals = sum_by(parents[longer], own, n_nodes) + backoffs
    totals[0] = probabilities[1 : 1 + n_events].sum()
    record.require(
        min(backoffs.min(), probabilities.min(), own.min(initial=0) + ROUNDING) >= 0
        and not probabilities[0]
        and not probabilities[1 + n_events : n_short].any()
        and np.abs(totals - 1).max() <= ROUNDING,
        "probabilities do not sum to 1 in every context",
    )


KINDS = (Kind("ngram", NGramModel, _describe, _restore),)
