import gzip
from pathlib import Path

import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable, files, read, read_evidence, write
from tests.bayesnet.examples import assert_same_network, lawn, random_network

DECLARATIONS = """network lawn { property author = nobody; }
variable rain { type discrete [ 2 ] { yes, no }; }
variable hose { type discrete [ 3 ] { off, low, high }; property "at (1; 2)"; }
variable lawn { type discrete [ 2 ] { wet, dry }; }
probability ( rain ) { table 0.2, 0.8; }
probability ( hose ) { table .5, 3e-1, 0.2; }
"""
BIF = (
    DECLARATIONS
    + """probability ( lawn | rain, hose ) {
  (no, high) 0.7, 0.3;
  (yes, off) 0.9, /* a guess; (really) */ 0.1;
  default 0.4, 0.6;
  (no, off) 0, 1; // nothing wets it
  (yes, high) 1, 0;
  ("yes", low) 0.95, 0.05;
}
"""
)
JAVABAYES = (
    DECLARATIONS
    + """probability ( "lawn" "rain" "hose" ) { // the child changes slowest
  table 0.9 0.95 1 0 0.4 0.7  // p(wet | parents);
        0.1 0.05 0 1 0.6 0.3;
}
"""
)
ROWS = "0.9 0.1 0.95 0.05 1 0 0 1 0.4 0.6 0.7 0.3"
XMLBIF = f"""<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><NAME>lawn</NAME>
<VARIABLE TYPE="nature"><NAME>rain</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<VARIABLE><NAME> hose </NAME>
<OUTCOME>off</OUTCOME><OUTCOME>low</OUTCOME><OUTCOME>high</OUTCOME></VARIABLE>
<VARIABLE><NAME>lawn</NAME><OUTCOME>wet</OUTCOME><OUTCOME>dry</OUTCOME></VARIABLE>
<DEFINITION><FOR>lawn</FOR><GIVEN>rain</GIVEN><GIVEN>hose</GIVEN><TABLE>{ROWS}</TABLE></DEFINITION>
<DEFINITION><FOR>rain</FOR><TABLE>0.2 <!-- yes --> 0.8</TABLE></DEFINITION>
<DEFINITION><FOR>hose</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
</NETWORK></BIF>
"""
HUGIN = """net { node_size = (80 40); HR_Desc = "100% \\"wet\\"; {really}"; }
node rain { states = ("yes" "no"); }
discrete node hose { label = ""; states = ("off" "low" "high"); }
node lawn { states = ("wet" % a "comment"
  "dry"); }
potential (rain) { data = (20 80); }
potential (hose |) { data = (5 3 2); }
potential (lawn | rain hose) {
  data = (((0.9 0.1) (0.95 0.05) (1 0))  % rain=yes; 3 rows
          ((0 1) (0.4 0.6) (0.7 0.3)));
  experience = ((1 2 3) (4 5 6));
}
"""
XDSL = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="lawn"><nodes>
<cpt id="rain"><state id="yes"/><state id="no"/><probabilities>0.2 0.8</probabilities></cpt>
<cpt id="hose"><state id="off"/><state id="low"/><state id="high"/>
<probabilities>0.5 0.3 0.2</probabilities></cpt>
<cpt id="lawn"><state id="wet"/><state id="dry"/><parents>rain hose</parents>
<probabilities>{ROWS}</probabilities></cpt>
</nodes></smile>
"""
AGRUM_SIGNATURE = '<extensions><genie app="aGrUM 3.3.1"/></extensions>'
UAI = f"BAYES\n3\n2 3 2\n3\n3 0 1 2\n1 0\n1 1\n\n12\n{ROWS}\n2\n0.2 0.8\n3\n0.5 0.3 0.2\n"
SAMPLES = {"bif": BIF, "xml": XMLBIF, "net": HUGIN, "xdsl": XDSL, "uai": UAI}


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    ("suffix", "text"),
    [("bif", BIF), ("bif", JAVABAYES), ("xml", XMLBIF), ("net", HUGIN), ("xdsl", XDSL)],
    ids=["bnlearn", "javabayes", "xmlbif", "hugin", "xdsl"],
)
def test_every_format_gives_the_same_network(save, suffix, text):
    windows = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    for path in (
        save(f"lawn.{suffix}", text),
        save(f"MY.LAWN.{suffix.upper()}", windows),
        save(f"mac.{suffix}", text.replace("\n", "\r")),
        save(f"lawn.{suffix}.GZ", gzip.compress(text.encode())),
    ):
        assert_same_network(read(str(path)), lawn())


def test_uai_tables_belong_to_the_last_variable_of_their_scope(save):
    net = read(save("lawn.uai", UAI))
    assert list(net.variables) == ["0", "1", "2"]
    for ours, expected in zip(net.tables.values(), lawn().tables.values(), strict=True):
        np.testing.assert_allclose(ours, expected)


def test_uai_evidence(save):
    assert read_evidence(save("new.evid", "2 2 0 1 2")) == {"2": "0", "1": "2"}
    assert read_evidence(save("old.evid", "1\n2 2 0 1 2")) == {"2": "0", "1": "2"}
    assert read_evidence(save("none.evid", "0")) == {}
    assert read_evidence(save("soft.virt", "1\n2 2 0.7 0.5")) == {"2": {"0": 0.7, "1": 0.5}}
    with pytest.raises(ValueError, match="use read_evidence"):
        read(save("new.evid", "0"))


def test_unquoted_states_may_hold_signs(save):
    text = BIF.replace("off", "<5").replace("low", "Asy/Patch").replace("high", ">=7.5+")
    net = read(save("signs.bif", text))
    assert net.variables["hose"].states == ("<5", "Asy/Patch", ">=7.5+")
    np.testing.assert_allclose(net.tables["lawn"], lawn().tables["lawn"])


def test_deterministic_xdsl_nodes(save):
    node = """<deterministic id="dry"><state id="t"/><state id="f"/><parents>rain hose</parents>
        <resultingstates>f f f t f f</resultingstates></deterministic></nodes>"""
    net = read(save("lawn.xdsl", XDSL.replace("</nodes>", node)))
    assert net.marginal("dry")["t"] == pytest.approx(0.8 * 0.5)


def test_hugin_classes_and_blank_labels(save):
    text = """class Model { inputs = ();
        node n { states = ("" ""); subtype = number; state_values = (1 2.5); }
        node i { states = ("" ""); subtype = interval; state_values = (0 1 infinity); }
        node b { states = ("" ""); subtype = boolean; }
        potential (n) { data = (1 1); } potential (i) { data = (1 1); }
        potential (b | n) { model_data = (if (n == 1, true, n >= 3)); data = ((0 1) (1 0)); } }"""
    states = [variable.states for variable in read(save("class.net", text)).variables.values()]
    assert states == [("1", "2.5"), ("0 - 1", "1 - inf"), ("false", "true")]


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("bif", "0.7, 0.3;", "0.7, 0.3", r"line 8: expected .*numbers;"),
        ("bif", "0.7, 0.3", "0.7, O.3", "line 8: 'O.3' is not a number"),
        ("bif", "(no, off)", "(no, of)", "line 11: .*did you mean 'off'"),
        ("bif", "(no, off)", "(no, high)", "line 11: .*given twice"),
        ("bif", "1, 0;", "1, 1;", r"line 12: .*given \(yes, high\): they sum to 2"),
        ("bif", "1, 0;", "1, 0, 0;", "line 12: .*expected 2 numbers, found 3"),
        ("bif", "default 0.4, 0.6;", "", r"line 7: .*\(no, low\): the row is missing"),
        ("bif", "[ 3 ]", "[ 4 ]", "line 3: 'hose' declares 4 states but lists 3"),
        ("bif", "| rain", "| rian", "line 7: .*did you mean 'rain'"),
        ("bif", "( rain )", "( Rain )", "line 5: .*did you mean 'rain'"),
        ("bif", "( hose )", "( rain )", "line 6: 'rain' has a second table"),
        ("bif", "probability ( rain ) { table 0.2, 0.8; }", "", "line 2: 'rain' has no table"),
        ("bif", "( rain ) { table", "( rain | lawn ) { default", "line 5: .*cycle"),
        ("bif", "0.05;\n}", "0.05;", "line 13: .*found the end of the file"),
        ("bif", "0.2, 0.8", "0,2, 0,8", "line 5: .*expected 2 numbers"),
        ("xml", "</NETWORK>", "", "line 10: malformed XML: mismatched tag"),
        ("xml", '"nature"', '"decision"', "line 3: 'rain' is a decision node"),
        ("xml", "0.5 0.3 0.2", "0.5 0.5", "line 9: .*expected 3 numbers"),
        ("xml", "<FOR>rain</FOR>", "", "line 8: <definition> needs one <for>"),
        ("xml", "DEFINITION", "PROBABILITY", "line 7: XMLBIF 0.2"),
        ("xml", "?>", '?><!DOCTYPE BIF [<!ENTITY a "aa">]>', "line 1: the entity 'a'"),
        ("xml", "?>", ' encoding="nonsense"?>', "line 1: unknown encoding"),
        ("net", "discrete node", "continuous node", "line 3: 'hose' is a continuous node"),
        ("net", "discrete node", "decision", "line 3: 'hose' is a decision node"),
        ("net", "(0 1)", "(0 x)", "line 10: 'x' is not a number"),
        ("net", "data = (20 80);", "", "line 6: .*has no data"),
        ("net", "(20 80);", "(20 80)", "line 6: expected ';'"),
        ("xdsl", "cpt", "noisymax", "line 3: 'rain' is a noisymax node"),
        ("xdsl", "</nodes>", "</nodes><dynamic/>", "line 8: .*unroll"),
        ("xdsl", "</smile>", AGRUM_SIGNATURE + "</smile>", "line 6: aGrUM orders"),
        ("uai", "BAYES", "MARKOV", "line 1: .*undirected"),
        ("uai", "3 0 1 2", "3 0 1 3", "line 5: expected a variable below 3"),
        ("uai", "12\n", "11\n", "line 9: .*12 entries, not 11"),
        ("uai", "0.3 0.2\n", "0.3", "line 14: expected a probability, found the end"),
        ("uai", "0.3 0.2\n", "0.3 0.2 1", "line 14: expected the end"),
        ("uai", "2 3 2", "2 3000000000000 2", "line 9: .*entries, not 12"),
    ],
)
def test_an_error_gives_the_file_the_line_and_the_cause(save, suffix, old, new, message):
    with pytest.raises(ValueError, match=f"faulty.{suffix}: {message}"):
        read(save(f"faulty.{suffix}", SAMPLES[suffix].replace(old, new)))


@pytest.mark.parametrize("suffix", SAMPLES)
def test_damaged_files_never_crash_the_reader(save, suffix):
    rng, text, refused = np.random.default_rng(0), SAMPLES[suffix], 0
    for _ in range(150):
        start = rng.integers(len(text))
        junk = "".join(rng.choice(list('(){};,|"%/*<>= 0a\n'), rng.integers(3)))
        try:
            read(save(f"a.{suffix}", text[:start] + junk + text[start + rng.integers(12) :]))
        except ValueError as error:
            assert ": line " in str(error)
            refused += 1
    assert refused > 50


def test_rows_that_are_weights_need_asking_for(save):
    path = save("weights.bif", BIF.replace("0.2, 0.8", "1, 4"))
    with pytest.raises(ValueError, match="normalise=True"):
        read(path)
    assert_same_network(read(path, normalise=True), lawn())


def test_other_encodings_are_named_not_guessed(save):
    path = save("latin.bif", BIF.replace("dry", "séché").encode("cp1252"))
    with pytest.raises(ValueError, match="line 4: the text is not utf-8"):
        read(path)
    assert read(path, encoding="cp1252").variables["lawn"].states == ("wet", "séché")


def test_unreadable_files_are_refused(save):
    with pytest.raises(ValueError, match=r"must end in one of \.bif"):
        read(save("lawn.txt", BIF))
    with pytest.raises(ValueError, match="cannot unpack"):
        read(save("cut.bif.gz", gzip.compress(BIF.encode())[:-20]))
    with pytest.raises(ValueError, match="at least one variable"):
        read(save("empty.bif", ""))


def test_a_gzip_bomb_is_refused(save, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ValueError, match="limit of 1 MiB"):
        read(save("bomb.bif.gz", gzip.compress(b" " * 2**20) * 10_000))


def test_a_huge_default_table_is_refused(save):
    names = [f"v{i}" for i in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}\n" for name in names)
    text += "".join(f"probability ({name}) {{ table 1, 0; }}\n" for name in names[1:])
    text += f"probability ({' '.join(names)}) {{ default 1, 0; }}"
    with pytest.raises(ValueError, match=r"line 100: .*limit of 100,000,000 entries"):
        read(save("huge.bif", text))


@pytest.mark.parametrize("suffix", ["bif", "xml", "bifxml", "bif.gz"])
def test_what_is_written_reads_back(tmp_path, suffix):
    awkward = ['a "b"', "c\\", "</NAME>&amp;", "x, y; {z}", "// no", "/* no", "table", "é雨\n$"]
    texty = Network(
        Variable("probability", awkward, np.arange(1, 9)),
        *(Variable(name, awkward, np.eye(8), parents="probability") for name in awkward),
        normalise=True,
    )
    for net in (texty, *(random_network(np.random.default_rng(seed)) for seed in range(5))):
        write(net, tmp_path / f"out.{suffix}")
        assert_same_network(read(tmp_path / f"out.{suffix}"), net)


@pytest.mark.parametrize("suffix", ["bif", "bifxml"])
def test_pyagrum_reads_what_is_written(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    write(lawn(), tmp_path / f"lawn.{suffix}")
    theirs = pyagrum.loadBN(str(tmp_path / f"lawn.{suffix}"))
    assert theirs.cpt("lawn")[{"rain": "no", "hose": "low"}] == pytest.approx([0.4, 0.6])


@pytest.mark.parametrize("suffix", ["bif", "bifxml", "net"])
def test_what_pyagrum_writes_is_read(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    pyagrum.initRandom(1)
    theirs = pyagrum.fastBN("a[2]->c[4]<-b[3]")
    pyagrum.saveBN(theirs, str(tmp_path / f"theirs.{suffix}"))
    ours = read(tmp_path / f"theirs.{suffix}").marginal("c", {"a": "0", "b": "2"})
    assert list(ours.values()) == pytest.approx(theirs.cpt("c")[{"a": 0, "b": 2}], abs=1e-5)


def test_a_failed_write_loses_nothing(save, monkeypatch):
    path = save("lawn.xml", XMLBIF)
    with pytest.raises(ValueError, match="cannot hold"):
        write(Network(Variable("bell\a", ["on"], [1])), path)

    def fill_the_disk(self, data):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write(lawn(), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == XMLBIF
