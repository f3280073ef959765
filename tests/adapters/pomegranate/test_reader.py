import copy

import numpy as np
import pytest
from brute_force import all_strings, random_parameters, sum_over_paths
from hypothesis import given
from hypothesis import strategies as st

import psrf_hmm as ph

pytest.importorskip("pomegranate")

import torch
from pomegranate.distributions import Categorical, HalfNormal, Normal, Poisson
from pomegranate.hmm import DenseHMM, SparseHMM
from pomegranate.markov_chain import MarkovChain

M = {
    "start": [0.6, 0.4],
    "transitions": [[0.7, 0.3], [0.2, 0.8]],
    "emissions": [[0.5, 0.4, 0.1], [0.1, 0.3, 0.6]],
}
ME = M | {"transitions": [[0.63, 0.27], [0.14, 0.56]], "ends": [0.1, 0.3]}
BATCH = torch.tensor(np.random.default_rng(0).integers(3, size=(20, 6, 1)))


def categoricals(emissions):
    return [Categorical(row[None] if isinstance(row, np.ndarray) else [row]) for row in emissions]


def dense(start, transitions, emissions, ends=None):
    return DenseHMM(categoricals(emissions), transitions, start, ends, max_iter=3)


def sparse(start, transitions, emissions, ends=None):
    states = categoricals(emissions)
    edges = [(states[i], states[j], float(p)) for (i, j), p in np.ndenumerate(transitions) if p > 0]
    return SparseHMM(states, edges, start, ends, max_iter=3)


def edge_by_edge(kind, start, transitions, emissions, ends=()):
    model, states = kind(), categoricals(emissions)
    model.add_distributions(states)
    for (i, j), probability in np.ndenumerate(transitions):
        model.add_edge(states[i], states[j], float(probability))
    for state, probability in zip(states, start, strict=True):
        model.add_edge(model.start, state, probability)
    for state, probability in zip(states, ends, strict=False):
        model.add_edge(state, model.end, probability)
    return model


def probability(source, **options):
    return np.exp(ph.from_pomegranate(source, **options).score([0, 1, 2]))


both_classes = pytest.mark.parametrize("build", [dense, sparse])


@given(st.integers(0, 1000), st.integers(1, 3), st.booleans())
def test_float64_agrees_with_enumeration_and_with_pomegranate(seed, n_states, terminates):
    parameters, strings = random_parameters(seed, n_states, 3, terminates), all_strings(3, 3, shortest=1)
    if not terminates:
        parameters["ends"] = np.ones(n_states)
    parameters["start"], parameters["transitions"] = (
        np.minimum(parameters[name], 1) for name in ("start", "transitions")
    )
    source = dense(**parameters).double()
    model = ph.from_pomegranate(source)
    assert model.terminates_ == terminates
    expected = [sum_over_paths(string, **parameters) for string in strings]
    np.testing.assert_allclose(np.exp(model.log_prob(strings)), expected, rtol=1e-12)
    np.testing.assert_allclose(model.log_prob(BATCH), source.log_probability(BATCH), rtol=1e-12)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_float64_sparse_model_agrees_with_enumeration(terminates):
    parameters, strings = random_parameters(0, 3, 3, terminates), all_strings(3, 3, shortest=1)
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)  # Otherwise SparseHMM rounds its edges to float32.
    try:
        source = sparse(**parameters)
    finally:
        torch.set_default_dtype(default)
    expected = [sum_over_paths(string, **parameters) for string in strings]
    np.testing.assert_allclose(np.exp(ph.from_pomegranate(source).log_prob(strings)), expected, rtol=1e-12)


@both_classes
@pytest.mark.parametrize(("parameters", "expected"), [(M, 0.0401), (ME, 0.00744366)])
def test_a_model_reads_the_same_before_and_after_its_first_use(build, parameters, expected):
    source = build(**parameters)
    assert probability(source) == pytest.approx(expected, rel=1e-6)
    source.log_probability(BATCH)
    assert probability(source) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kind", [DenseHMM, SparseHMM])
@pytest.mark.parametrize(("parameters", "expected"), [(M, 0.0401), (ME, 0.00744366)])
def test_a_model_built_edge_by_edge_is_read_and_left_untouched(kind, parameters, expected):
    source = edge_by_edge(kind, **parameters)
    attributes, tensors = dict(vars(source)), copy.deepcopy(source.state_dict())
    assert probability(source) == pytest.approx(expected, rel=1e-6)
    assert vars(source).keys() == attributes.keys()
    assert all(vars(source)[name] is value for name, value in attributes.items())
    torch.testing.assert_close(source.state_dict(), tensors, rtol=0, atol=0)


@both_classes
def test_a_fitted_model_terminates_unless_its_ends_are_dropped(build):
    source = build(**ME).fit(BATCH)
    model = ph.from_pomegranate(source)
    assert model.terminates_
    np.testing.assert_allclose(model.log_prob(BATCH), source.log_probability(BATCH), rtol=1e-5)
    endless = ph.from_pomegranate(source, alphabet=["a", "b", "c"], drop_ends=True)
    assert not endless.terminates_
    assert endless.alphabet_ == ["a", "b", "c"]
    np.testing.assert_allclose(endless.transitions, model.transitions / (1 - model.ends)[:, None])


@pytest.mark.parametrize("end", [0.5, 1e-5])
def test_equal_ends_that_complete_the_rows_are_real_ends(end):
    source = dense(**M | {"transitions": (np.array(M["transitions"]) * (1 - end)).tolist()}, ends=[end] * 2)
    assert probability(source) == pytest.approx(0.0401 * (1 - end) ** 2 * end, rel=1e-5)


def test_an_edge_listed_twice_counts_twice():
    a, b = categoricals(M["emissions"])
    edges = [(a, a, 0.3), (a, a, 0.33), (a, b, 0.27), (b, a, 0.14), (b, b, 0.56)]
    assert probability(SparseHMM([a, b], edges, M["start"], ME["ends"])) == pytest.approx(0.00744366, 1e-6)


@both_classes
def test_an_impossible_string_scores_minus_infinity(build):
    source = build([1.0, 0.0], [[1.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 1.0]])
    assert ph.from_pomegranate(source).log_prob([[0, 1, 0], [0, 0]]).tolist() == [-np.inf, 0.0]


def test_nan_in_an_edge_that_was_never_set_is_zero():
    source = dense(**M | {"transitions": [[1.0, 0.0], [0.2, 0.8]]})
    source.edges[0, 1] = np.nan
    assert ph.from_pomegranate(source).transitions[0].tolist() == [1.0, 0.0]
    source.edges[1, 1] = np.nan
    with pytest.raises(ph.InputError, match=r"edges.*\[1, 1\] is nan"):
        ph.from_pomegranate(source, normalize=True)


@pytest.mark.parametrize(
    ("parameters", "message", "expected"),
    [
        (M | {"transitions": [[0.7, 0.3], [0.182, 0.728]]}, r"Row 1 of edges sums to 0\.9", 0.0401),
        (M | {"emissions": [[0.25, 0.2, 0.05], [0.1, 0.3, 0.6]]}, "Row 0 of the emissions sums", 0.0401),
        (M | {"transitions": [[0.63, 0.27], [0.07, 0.28]], "ends": [0.1, 0.15]}, "Row 1 of", 0.00744366),
    ],
)
def test_rows_that_miss_one_are_named_unless_normalized(parameters, message, expected):
    source = dense(**parameters)
    source.log_probability(BATCH)
    with pytest.raises(ph.InputError, match=message + ".*normalize=True"):
        ph.from_pomegranate(source)
    assert probability(source, normalize=True) == pytest.approx(expected, rel=1e-6)


def test_ends_on_top_of_full_rows_need_a_decision():
    source = dense(**M, ends=[0.1, 0.3])
    with pytest.raises(ph.InputError, match="drop_ends=True"):
        ph.from_pomegranate(source)
    assert probability(source, drop_ends=True) == pytest.approx(0.0401, rel=1e-6)


def test_the_ends_of_a_state_with_no_edges_cannot_be_dropped():
    source = dense(**M | {"transitions": [[0.5, 0.5], [0.0, 0.0]]}, ends=[0.0, 1.0])
    with pytest.raises(ph.InputError, match="State 1 always ends"):
        ph.from_pomegranate(source, drop_ends=True)


def test_probabilities_edited_in_place_are_reported():
    source = dense(**M)
    source.distributions[0].probs[0] = torch.tensor([0.0, 0.0, 1.0])
    with pytest.warns(ph.PsrfWarning, match="edited in place"):
        assert ph.from_pomegranate(source).emissions[0].tolist() == [0.0, 0.0, 1.0]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        (MarkovChain(k=1), ph.InputError, "Fit it first"),
        (Normal(), ph.InputTypeError, "got Normal"),
        (DenseHMM([HalfNormal(), HalfNormal()]), ph.InputTypeError, "State 0 is a HalfNormal"),
        (DenseHMM([Normal([0.0], [[1.0]]), Poisson([1.0])]), ph.InputError, "mix Normal and Poisson"),
        (
            DenseHMM([Poisson([2.0])], [[0.5]], ends=[0.5]),
            ph.InputError,
            "sequences end.*drop_ends=True.*bins=8",
        ),
        (DenseHMM([Categorical(), Categorical()]), ph.InputError, "Fit the model first"),
        (DenseHMM([Categorical([[0.5, 0.5]] * 60)]), ph.TooLargeError, "60 features"),
        (DenseHMM(categoricals([[0.5, 0.5], [0.2, 0.3, 0.5]])), ph.InputError, "numbers of categories"),
        (DenseHMM(), ph.InputError, "no states"),
        (SparseHMM(categoricals(M["emissions"])), ph.InputError, "no edges"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_reason(source, error, message):
    with pytest.raises(error, match=message):
        ph.from_pomegranate(source)


def test_a_fit_with_inertia_is_named_as_the_cause():
    from pomegranate.distributions import Categorical
    from pomegranate.hmm import DenseHMM

    states = [Categorical([[0.5, 0.4, 0.1]]), Categorical([[0.1, 0.3, 0.6]])]
    chain = {"edges": [[0.63, 0.27], [0.14, 0.56]], "starts": [0.6, 0.4], "ends": [0.1, 0.3]}
    X = np.random.default_rng(0).integers(3, size=(10, 30, 1))
    theirs = DenseHMM(states, **chain, inertia=0.5, max_iter=2).fit(X)
    with pytest.raises(ph.InputError, match=r"normalize=True.*changes the scores.*fitted with inertia"):
        ph.from_pomegranate(theirs)
    ours = ph.from_pomegranate(theirs, normalize=True)
    assert (ours.log_prob(X[:, :, 0]) > theirs.log_probability(X).numpy() + 0.01).all()
