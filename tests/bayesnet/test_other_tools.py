"""Files in the layouts of pgmpy and pyAgrum."""

import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable, read
from tests.bayesnet.examples import assert_same_network, from_parents, lawn

PGMPY_UAI = (
    "BAYES\n3\n2 3 2\n3\n1 0\n1 1\n3 0 1 2\n\n2\n0.2 0.8\n3\n0.5 0.3 0.2\n12\n"
    "0.9 0 0.95 0.4 1 0.7 0.1 1 0.05 0.6 0 0.3"
)
PGMPY_BIF = """network unknown {
}
variable Age (years) {
    type discrete [ 3 ] { (0, 5], [5, 9), very old };
}
variable M.Work {
    type discrete [ 2 ] { 1,000, http://a };
}
probability ( Age (years) ) {
    table 0.2, 0.3, 0.5 ;
}
probability ( M.Work | Age (years) ) {
    ( very old ) 0.5, 0.5;
    ( (0, 5] ) 0.1, 0.9;
    ( [5, 9) ) 0.3, 0.7;

}
"""
PGMPY_NET = """net {
}
node Age (years){
    states = ("(0, 5]"  "[5, 9)"  "very old");
}
node M.Work{
    states = ("1,000"  "http://a");
}
potential (Age (years) |){
 data = (0.2 0.3 0.5);
}
potential (M.Work | Age (years)){
 data = ((0.1 0.9) (0.3 0.7) (0.5 0.5));
}
"""


def awkward(last=("1,000", "http://a")):
    return Network(
        Variable("Age (years)", ["(0, 5]", "[5, 9)", "very old"], [0.2, 0.3, 0.5]),
        Variable("M.Work", last, [0.1, 0.9, 0.3, 0.7, 0.5, 0.5], parents="Age (years)"),
    )


def written(path, text, encoding="utf-8"):
    path.write_text(text, encoding)
    return path


def by_pyagrum(net, path):
    pyagrum = pytest.importorskip("pyagrum")
    theirs = pyagrum.BayesNet()
    for name, variable in net.variables.items():
        theirs.add(pyagrum.LabelizedVariable(name, "", list(variable.states)))
    for name, variable in net.variables.items():
        for parent in variable.parents:
            theirs.addArc(parent, name)
        theirs.cpt(name).fillWith(np.moveaxis(variable.table, -1, 0).ravel("F").tolist())
    pyagrum.saveBN(theirs, str(path))
    return path


def assert_same_tables(actual, expected):
    for ours, theirs in zip(actual.tables.values(), expected.tables.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize(("suffix", "text"), [("bif", PGMPY_BIF), ("net", PGMPY_NET)])
def test_pgmpys_names_need_no_quotes(tmp_path, suffix, text):
    assert_same_network(read(written(tmp_path / f"a.{suffix}", text)), awkward())


@pytest.mark.parametrize("last", [["<5", "10%"], ["(0, 1]", "(1, 2]"], ["[0;1[", "[1;2]"]])
def test_pyagrums_states_need_no_quotes(tmp_path, last):
    assert_same_network(read(by_pyagrum(awkward(last), tmp_path / "a.net")), awkward(last))


def test_states_whose_ends_nothing_shows_are_refused_with_advice_that_works(tmp_path):
    net = awkward(["very low", "high"])
    with pytest.raises(ValueError, match=r"2 states, but nothing shows where .* save as \.bifxml"):
        read(by_pyagrum(net, tmp_path / "a.net"))
    assert_same_network(read(by_pyagrum(net, tmp_path / "a.bifxml")), net)


@pytest.mark.parametrize("normalise", [False, True])
def test_pgmpys_uai_order_is_recognised(tmp_path, normalise):
    assert_same_tables(read(written(tmp_path / "a.uai", PGMPY_UAI), normalise=normalise), lawn())
    edited = written(tmp_path / "a.uai", PGMPY_UAI + "\n")
    with pytest.raises(ValueError, match=r"line 13: .*child varies slowest.*dialect='pgmpy'"):
        read(edited, normalise=normalise)
    assert_same_tables(read(edited, dialect="pgmpy"), lawn())


def test_a_uai_file_that_is_valid_in_two_orders_is_refused(tmp_path):
    path = written(
        tmp_path / "a.uai", "BAYES\n2\n3 3\n2\n1 0\n2 0 1\n\n3\n1 0 0\n9\n0 1 0 0 0 1 1 0 0"
    )
    with pytest.raises(ValueError, match="looks like pgmpy's"):
        read(path)
    assert read(path, dialect="standard").marginal("1")["1"] == 1
    assert read(path, dialect="pgmpy").marginal("1")["2"] == 1
    with pytest.raises(ValueError, match="did you mean 'pgmpy'"):
        read(path, dialect="pgmp")
    with pytest.raises(ValueError, match="only to UAI"):
        read(written(tmp_path / "a.bif", PGMPY_BIF), dialect="pgmpy")


def test_pyagrums_uai_order_must_be_asked_for_where_it_matters(tmp_path):
    parents, sizes = {"a": "", "b": "", "c": "", "d": "abc"}, {"a": 2, "b": 3, "c": 4, "d": 2}
    net = from_parents(parents, sizes, np.random.default_rng(0))
    path = by_pyagrum(net, tmp_path / "a.uai")
    with pytest.raises(ValueError, match=r"first parent varies fastest.*dialect='pyagrum'"):
        read(path)
    assert_same_tables(read(path, dialect="pyagrum"), net)
    assert_same_tables(read(by_pyagrum(awkward(), path)), awkward())


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    text = """<?xml version="1.0" encoding="Shift_JIS"?><smile><nodes>
    <cpt id="天 気"><state id="雨"/><state id="晴"/><probabilities>0.2 0.8</probabilities></cpt>
    <cpt id="傘"><state id="有"/><state id="無"/><parents>天 気</parents>
    <probabilities>1 0 0 1</probabilities></cpt></nodes></smile>"""
    net = read(written(tmp_path / "a.xdsl", text, "shift_jis"))
    assert net.marginal("傘") == pytest.approx({"有": 0.2, "無": 0.8})
