import io
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable, columns
from tests.bayesnet.examples import assert_same_network, lawn, records

CSV = "smoker,children,dose\nTrue,0,0.1\nFalse,,2\n,10,0.1\nTrue,2,\nFalse,2,2\n"
STATES = {"smoker": ["False", "True"], "children": ["0", "2", "10"], "dose": ["0.1", "2"]}
ARCS = [("smoker", "dose"), ("children", "dose")]


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


def one(states):
    return Network(Variable("x", states, np.ones(len(states)), parents=()), normalise=True)


@pytest.mark.parametrize(
    ("states", "cell", "state"),
    [
        (["False", "True"], True, "True"),
        (["TRUE", "FALSE", "0"], np.False_, "FALSE"),
        (["True", "1"], 1, "1"),
        (["2", "1"], 1.0, "1"),
        (["1.0", "2.50"], 2.5, "2.50"),
        (["0.1", "0.2"], np.float32(0.1), "0.1"),
        (["1e3", "007"], np.int8(7), "007"),
        (["1", "1.0"], "1.0", "1.0"),
        ([str(2**53), str(2**53 + 1)], 2**53 + 1, str(2**53 + 1)),
    ],
)
def test_a_cell_is_the_state_that_is_spelled_so(states, cell, state):
    net = one(states)
    assert net.marginal("x", {"x": cell})[state] == 1
    assert net.do({"x": cell}).marginal("x")[state] == 1
    assert net.fit([{"x": cell}], pseudocount=0).marginal("x")[state] == 1


@pytest.mark.parametrize(
    ("states", "cell", "message"),
    [
        (["yes", "no"], True, "True is not a state"),
        (["0", "1"], True, "True is not a state"),
        (["a", "b"], 0, "0 is not a state"),
        (["1", "01"], 1, "1 could be '1' or '01'"),
    ],
)
def test_a_cell_is_never_guessed(states, cell, message):
    with pytest.raises(ValueError, match=f"case 1: {message}"):
        one(states).fit([{"x": states[0]}, {"x": cell}])


def test_true_and_one_stay_apart_in_a_column():
    fitted = one(["True", "1"]).fit([{"x": True}, {"x": 1}, {"x": 1.0}], pseudocount=0)
    assert fitted.tables["x"] == pytest.approx([1 / 3, 2 / 3])


def test_every_container_holds_the_same_cases(pd, monkeypatch):
    monkeypatch.setattr(columns, "_BLOCK", 2)
    cases = [{}, {"rain": "no"}, *records(lawn(), 30, 0.3)]
    frame, expected = pd.DataFrame(cases), list(map(lawn().log_evidence, cases))
    for given in (
        frame,
        frame.astype("category"),
        frame.astype("string"),
        frame.astype(object),
        frame.fillna(""),
        frame.set_index(frame.index[::-1]),
        frame.to_dict("records"),
        [dict.fromkeys(frame, pd.NA) | case for case in cases],
        {name: frame[name].to_numpy() for name in frame},
    ):
        np.testing.assert_allclose(lawn().log_evidence_batch(given), expected, atol=1e-14)
    assert_same_network(lawn().fit(frame, restarts=0), lawn().fit(iter(cases), restarts=0))
    np.testing.assert_array_equal(*(lawn().marginals_batch(c)["rain"] for c in (frame, cases)))


@pytest.mark.parametrize(
    "options", [{}, {"dtype": str}, {"dtype_backend": "numpy_nullable"}, {"dtype": {"dose": "f4"}}]
)
def test_arcs_take_their_states_from_a_csv_file(pd, options):
    fitted = Network.from_arcs(ARCS, pd.read_csv(io.StringIO(CSV), **options))
    assert {name: list(v.states) for name, v in fitted.variables.items()} == STATES
    assert fitted.variables["dose"].parents == ("smoker", "children")
    cases = [dict(zip(STATES, line.split(","), strict=True)) for line in CSV.split()[1:]]
    assert_same_network(fitted, Network.from_arcs(ARCS, cases, states=STATES))


@pytest.mark.parametrize("states", [None, STATES])
def test_stray_spaces_and_separators_change_nothing(pd, states):
    clean, untidy = (
        Network.from_arcs(ARCS, pd.read_csv(io.StringIO(text)), states=states)
        for text in (CSV, CSV.replace(",", ", ").replace("\n", ",\n"))
    )
    assert_same_network(untidy, clean)


def test_arcs_take_categories_lone_variables_and_hidden_ones(pd):
    graph = nx.DiGraph([("h", "size")])
    graph.add_node("lone")
    frame = pd.DataFrame({"size": pd.cut([1, 2, 7], [0, 5, 10, 20]), "lone": ["b", "a", "b"]})
    net = Network.from_arcs(graph, frame, states={"h": ["p", "q"]})
    assert net.variables["size"].states == ("(0, 5]", "(5, 10]", "(10, 20]")
    assert net.marginal("lone") == pytest.approx({"a": 0.4, "b": 0.6})


@pytest.mark.parametrize(
    ("arcs", "cases", "message"),
    [
        ([("age", "ill")], [{"Age": 1, "ill": 0}], "did you mean 'Age'.*hidden"),
        ([("a", "b")], [{"a": 1, "b": 0, "id": 7}], "case 0: 'id' is not a variable"),
        ([("a", "b")], [{"a": 1, "b": None}], "no case gives a state of 'b'"),
        ([("a", "b")], [{"a": "no", "b": 0}, {"a": "No "}], "case 1: 'No ' .* like 'no'"),
        ([("a", "b")], [{"a": "no", "b": 0}, {"a": "ｎｏ."}], "looks like 'no'"),
        ([("a", "b")], [{"a": "no", "b": 0}, {"a": "?"}], "looks like a gap"),
        ([("a", "b")], [{"a": x, "b": 0} for x in (1, 2, "Total")], "case 2: 'Total' .* only text"),
        ([("a", "b")], [{"a": x / 7, "b": 0} for x in range(200)], "200 values.* bin them"),
        ([("a", "b"), ("b", "a")], [{"a": 1, "b": 0}], "cycle"),
        (("ab", "cd"), [{"ab": 1, "cd": 0}], "must be a pair"),
    ],
)
def test_faulty_arcs_are_refused(arcs, cases, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Network.from_arcs(arcs, cases)


def test_an_error_names_the_row_and_the_nearest_match(pd):
    frame = pd.DataFrame({"rain": ["no", "yes"], "hose": [None, "hihg"]}, index=[40, 41])
    with pytest.raises(ValueError, match=r"row 41: 'hihg' .* did you mean 'high'"):
        lawn().fit(frame)
    with pytest.raises(ValueError, match=r"row 41: 'Hose' .* did you mean 'hose'"):
        lawn().marginals_batch(frame.rename(columns={"hose": "Hose"}))
    with pytest.raises(ValueError, match="row 40: the evidence has probability 0"):
        lawn().marginals_batch(frame.assign(hose="off", lawn="wet"))
    with pytest.raises(ValueError, match="two columns are called 'rain'"):
        lawn().fit(frame.rename(columns={"hose": "rain"}))
    with pytest.raises(TypeError, match="or a DataFrame"):
        lawn().fit("cases.csv")


def test_a_state_that_pandas_reads_as_a_gap_is_noticed(pd):
    net, text = one(["None", "Mild"]), 'x\nNone\nMild\nNone\n""\n'
    with pytest.raises(ValueError, match="keep_default_na=False"):
        net.fit(pd.read_csv(io.StringIO(text)))
    with pytest.warns(UserWarning, match="keep_default_na=False"):
        net.marginals_batch(pd.read_csv(io.StringIO(text)))
    fitted = net.fit(pd.read_csv(io.StringIO(text), keep_default_na=False))
    assert fitted.tables["x"] == pytest.approx([0.6, 0.4])
    declared = pd.DataFrame({"x": pd.Categorical(["Mild", None], ["None", "Mild"])})
    assert net.fit(declared).tables["x"] == pytest.approx([1 / 3, 2 / 3])


def test_fitting_does_not_import_pandas():
    script = (
        "import sys; from jaxinv.bayesnet import Network;"
        "Network.from_arcs([('a', 'b')], [{'a': 1, 'b': 2}, {'b': 3}]);"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
