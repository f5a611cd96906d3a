import itertools

import numpy as np
import pytest

from tests.bayesnet.examples import from_parents

TEN_STATE_PARENTS = {"A": "", "H": "", "B": "AH", "C": "A", "D": "BH", "F": "BC", "G": "C"}


def ten_states():
    return from_parents(TEN_STATE_PARENTS, dict.fromkeys("AHBCDFG", 10), np.random.default_rng(0))


def binary(parents):
    return from_parents(parents, dict.fromkeys(parents, 2), np.random.default_rng(0))


@pytest.mark.parametrize("order", [(), ("G", "H", "B", "C")])
def test_the_ten_state_example_needs_no_table_above_a_thousand_entries(order):
    net, evidence = ten_states(), {"D": "s3", "F": "s7"}
    plan = net.plan("A", evidence, order=order)
    assert plan.largest_table == 1000
    assert sorted(plan.order) == ["B", "C", "H"]  # G is barren, D and F are sliced out
    a, h, b, c, d, f, g = net.tables.values()
    expected = np.einsum("a,h,ahb,ac,bh,bc,cg->a", a, h, b, c, d[..., 3], f[..., 7], g)
    np.testing.assert_allclose(net.joint(["A"], evidence, order=order), expected / expected.sum())


def test_findings_keep_the_ten_state_example_small():
    plan = ten_states().plan("A", {"D": {"s1", "s2"}, "F": {"s3", "s4"}, "G": {"s0", "s9"}})
    assert sorted(plan.order) == list("BCDFGH")
    assert plan.largest_table == 1000


def test_the_users_order_is_followed_even_when_poor():
    plan = ten_states().plan("A", {"D": "s3", "F": "s7"}, order=["B"])
    assert plan.order[0] == "B"
    assert set(plan.buckets[0].tables) == {"B", "D", "F"}
    assert set(plan.buckets[0].separator) == {"A", "C", "H"}
    assert plan.largest_table == 10**4
    assert "10,000" in str(plan)


def test_a_hopeless_query_is_refused():
    cells = list(itertools.product(range(45), repeat=2))
    net = binary(
        {f"{i},{j}": [f"{i - 1},{j}"] * (i > 0) + [f"{i},{j - 1}"] * (j > 0) for i, j in cells}
    )
    with pytest.raises(ValueError, match="too many for memory"):
        net.log_evidence({"44,44": "s0"})
    assert sum(net.marginal("3,3").values()) == pytest.approx(1)


def test_the_memory_limit_holds_for_every_query():
    net, evidence = ten_states(), {"D": "s3", "F": "s7"}
    net.memory_limit = 5000
    for query in (net.marginals, net.log_evidence, net.most_probable):
        with pytest.raises(ValueError, match=r"GiB of memory \(the largest table has 1,000"):
            query(evidence)
    with pytest.raises(ValueError, match="memory_limit"):
        net.marginals_batch([evidence])


def test_barren_variables_do_not_put_marginals_out_of_reach():
    # Together the children tie 32 roots into one table, though each needs only two.
    roots = [f"r{i}" for i in range(32)]
    children = {f"{a}&{b}": (a, b) for a, b in itertools.combinations(roots, 2)}
    net = binary(dict.fromkeys(roots, ()) | children)
    marginals, tables = net.marginals(), net.tables
    for name, (a, b) in children.items():
        expected = np.einsum("a,b,abc", tables[a], tables[b], tables[name])
        np.testing.assert_allclose(list(marginals[name].values()), expected)
    cases = [{name: {"s0": 2.0}} for name in children]
    expected = [2 * marginals[name]["s0"] for name in children]
    np.testing.assert_allclose(np.exp(net.log_evidence_batch(cases)), expected)
