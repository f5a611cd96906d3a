import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest

from jaxinv.bayesnet import Network, Variable
from jaxinv.bayesnet.layout import arrange
from tests.bayesnet.examples import lawn, random_network


def texts(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)
    return [text.get_text() for text in figure.axes[0].texts]


def test_the_picture_shows_the_marginals():
    shown = texts(lawn().plot({"lawn": "wet"}))
    start = shown.index("rain")
    assert shown[start : start + 3] == ["rain", "yes", f"{0.187 / (0.187 + 0.208):.1%}"]


def test_names_are_not_taken_for_formulas():
    net = Network(Variable(r"$\nonsense$", ["$5 to $10", "$^^$"], [1e-9, 1 - 1e-9]))
    assert texts(net.plot()) == [r"$\nonsense$", "$5 to $10", "<0.1%", "$^^$", ">99.9%"]


def test_many_states_are_summarised():
    net = Network(Variable("n", list(map(str, range(100))), np.arange(100)), normalise=True)
    assert texts(net.plot())[-4:] == ["99", "2.0%", "(89 others)", "79.1%"]


def test_a_huge_picture_is_refused():
    with pytest.raises(ValueError, match="at most 300"):
        Network(*(Variable(str(i), ["on"], [1]) for i in range(301))).plot()


@pytest.mark.parametrize("seed", range(10))
def test_arcs_run_down_and_boxes_stay_apart(seed):
    graph = random_network(np.random.default_rng(seed), most=20).graph
    tops, routes = arrange(graph, 1.0, dict.fromkeys(graph, 0.5))
    assert len(routes) == graph.size()
    assert all(tops[parent][1] + 0.5 < tops[child][1] for parent, child in graph.edges)
    for (x1, y1), (x2, y2) in itertools.combinations(tops.values(), 2):
        assert abs(x1 - x2) > 1 or abs(y1 - y2) > 0.5
