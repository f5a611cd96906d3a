import json
import re
from pathlib import Path

import numpy as np
import opt_einsum
import pytest

from jaxinv.bayesnet import read, read_evidence
from tests.bayesnet.examples import DATA, enumerate_joint, needs_data

pytestmark = needs_data

REFUSED = {
    "xmlbif/agrum_carpo.bifxml": "all are 0",
    "xmlbif/javabayes_dog-problem_v02.xml": "XMLBIF 0.2",
    "uai/paskin.uai": "MARKOV",
    "uai/pedigree1.uai": "all are 0",
    "xdsl/umbrella_influence_diagram.xdsl": "decision node",
}


def readable(*folders):
    files = {f"{folder}/{path.name}" for folder in folders for path in (DATA / folder).glob("*")}
    return sorted(file for file in files - REFUSED.keys() if not file.endswith((".evid", ".virt")))


@pytest.mark.parametrize("name", sorted(path.stem for path in (DATA / "reference").glob("*.json")))
def test_the_bnlearn_networks_match_the_reference(name):
    net = read(DATA / "bif" / f"{name}.bif.gz")
    cases = json.loads((DATA / "reference" / f"{name}.json").read_text())["cases"]
    batch = net.marginals_batch([case["evidence"] for case in cases[:2]])
    for number, case in enumerate(cases):
        assert net.log_evidence(case["evidence"]) == pytest.approx(case["log_evidence"], abs=1e-9)
        marginals = net.marginals(case["evidence"])
        for variable, expected in case["marginals"].items():
            assert marginals[variable] == pytest.approx(expected, abs=1e-9)
            if number < 2:
                ours = dict(zip(marginals[variable], batch[variable][number], strict=True))
                assert ours == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("file", "reason"), REFUSED.items())
def test_files_that_hold_no_usable_network_are_refused(file, reason):
    with pytest.raises(ValueError, match=rf"line \d+: .*{reason}"):
        read(DATA / file)


@pytest.mark.parametrize("file", readable("net", "xmlbif"))
def test_tables_match_pyagrums_reading(file, tmp_path):
    pyagrum = pytest.importorskip("pyagrum")
    copy = tmp_path / Path(file).name.replace(".xml", ".bifxml")
    copy.write_text(re.sub(r"(?s)<!DOCTYPE.*?\]>", "", (DATA / file).read_text()))  # it has no DTDs
    net, theirs = read(DATA / file), pyagrum.loadBN(str(copy))
    assert set(net.variables) == theirs.names()
    for name, variable in net.variables.items():
        table = theirs.cpt(name).reorganize(list(variable.family[::-1])).toarray()
        np.testing.assert_allclose(variable.table, table / table.sum(-1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("file", readable("bif_javabayes"))
def test_javabayes_tables_hold_the_files_numbers_child_first(file):
    text = re.sub("//.*", "", (DATA / file).read_text())
    blocks = re.findall(r'probability \(\s*"(\w+)".*?table(.*?);', text, re.DOTALL)
    tables = read(DATA / file).tables
    assert len(blocks) == len(tables)
    for name, listed in blocks:
        expected = np.array(listed.split(), dtype=float)
        np.testing.assert_allclose(np.moveaxis(tables[name], -1, 0).ravel(), expected)


@pytest.mark.parametrize("file", readable("xdsl"))
def test_xdsl_tables_hold_the_files_numbers_or_states_row_by_row(file):
    pattern = r'(?s)<(cpt|deterministic) id="(\w+)".*?<(?:probabilities|resultingstates)>(.*?)<'
    nodes, variables = re.findall(pattern, (DATA / file).read_text()), read(DATA / file).variables
    assert len(nodes) == len(variables)
    for kind, name, listed in nodes:
        table, expected = variables[name].table, listed.split()
        if kind == "deterministic":
            expected = [word == state for word in expected for state in variables[name].states]
        np.testing.assert_allclose(table.ravel(), np.array(expected, dtype=float), atol=1e-6)


@pytest.mark.parametrize("file", readable("uai"))
def test_uai_evidence_has_the_probability_that_the_files_numbers_give(file):
    words = iter((DATA / file).read_text().split()[1:])

    def counted(kind):
        return [kind(next(words)) for _ in range(int(next(words)))]

    sizes, operands = counted(int), []
    for scope in [counted(int) for _ in range(int(next(words)))]:
        operands += [np.reshape(counted(float), [sizes[i] for i in scope]), scope]
    evidence = read_evidence((DATA / file).with_suffix(".evid"))
    for name, state in evidence.items():
        operands += [np.eye(sizes[int(name)])[int(state)], [int(name)]]
    expected = opt_einsum.contract(*operands, [])
    assert np.exp(read(DATA / file).log_evidence(evidence)) == pytest.approx(expected, rel=1e-9)


def test_impossible_evidence_on_asia_is_an_error():
    with pytest.raises(ValueError, match="probability 0"):
        read(DATA / "bif" / "asia.bif.gz").marginals({"either": "yes", "lung": "no", "tub": "no"})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("bif_javabayes/dog-problem.bif", "xmlbif/javabayes_dog-problem.xml"),
        ("bif_javabayes/asia.bif", "xmlbif/javabayes_asia.xml"),
        ("bif/asia.bif.gz", "xdsl/asia.xdsl"),
        ("bif/alarm.bif.gz", "net/agrum_alarm.net"),
    ],
)
def test_one_network_in_two_formats(first, second):
    one, other = read(DATA / first), read(DATA / second)
    assert one.variables.keys() == other.variables.keys()
    draws = one.sample(0, 300)
    np.testing.assert_allclose(one.log_density(draws), other.log_density(draws), atol=1e-5)


def test_uai_evidence_applies_to_its_network():
    net, asia = read(DATA / "uai/ChestClinic.uai"), read(DATA / "bif/asia.bif.gz")
    evidence = read_evidence(DATA / "uai/ChestClinic.evid")
    evidence |= read_evidence(DATA / "uai/ChestClinic.virt")
    expected = enumerate_joint(asia, {"xray": "yes", "dysp": {"yes": 0.7, "no": 0.5}}).sum()
    assert np.exp(net.log_evidence(evidence)) == pytest.approx(expected)
