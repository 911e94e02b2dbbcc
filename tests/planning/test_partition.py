import random

import pytest

from nnpydelegate.planning.grouping import CPU, FOLLOWER, dependencies, partition
from nnpydelegate.testing import ModelBuilder
from support.planning import SHAPE


def random_problem(seed, choices):
    rng = random.Random(seed)
    needs = [rng.sample(range(node), min(node, rng.randint(0, 3))) for node in range(rng.randint(1, 40))]
    needed = {earlier for nodes in needs for earlier in nodes}
    owners = [rng.choice([o for o in choices if o != FOLLOWER or node in needed]) for node in range(len(needs))]
    return needs, owners


def test_random_graphs_give_ordered_groups_that_hold_every_node_once():
    for seed in range(500):
        needs, owners = random_problem(seed, [CPU, FOLLOWER, 0, 1, 2])
        groups = partition(needs, owners)
        order = [node for group in groups for node in group.nodes]
        assert sorted(order) == list(range(len(needs))), seed
        assert all(order.index(earlier) < order.index(node) for node in order for earlier in needs[node]), seed
        for group in groups:
            assert {owners[node] for node in group.nodes} - {FOLLOWER} == {group.owner}, seed
        assert owners[0] == FOLLOWER or groups[0].nodes[0] == 0, seed


def test_two_owners_get_the_fewest_groups_that_start_with_the_first_node():
    for seed in range(500):
        needs, owners = random_problem(seed, [CPU, 0])
        switches = []  # on the worst path to each node, which no grouping can avoid
        for node, earlier_nodes in enumerate(needs):
            paths = [switches[earlier] + (owners[earlier] != owners[node]) for earlier in earlier_nodes]
            switches.append(max(paths, default=int(owners[node] != owners[0])))
        assert len(partition(needs, owners)) == max(switches) + 1, seed


def test_a_follower_joins_the_first_group_that_needs_it():
    groups = partition([[], [], [0], [1, 2], [3], [1, 4]], [0, FOLLOWER, CPU, 0, CPU, 0])
    assert [group.nodes for group in groups] == [[0], [2], [1, 3], [4], [5]]


def test_no_nodes_give_no_groups():
    assert partition([], []) == []


@pytest.mark.parametrize("state", [{"variable": True}, {"dtype": "resource"}])
def test_nodes_that_share_state_keep_their_order(state):
    b = ModelBuilder()
    x, shared = b.input(SHAPE), b.tensor(SHAPE, **state)
    late = b.op("TANH", [x], SHAPE)
    outputs = [b.op("ADD", [late, shared], SHAPE), b.op("ADD", [x, shared], SHAPE)]
    groups = partition(dependencies(b.graph(outputs)), [0, CPU, 0])
    assert [group.nodes for group in groups] == [[0], [1], [2]]


def test_a_variable_with_one_user_orders_nothing():
    b = ModelBuilder()
    x = b.input(SHAPE)
    outputs = [b.op("ADD", [x, b.tensor(SHAPE, variable=True)], SHAPE) for _ in range(2)]
    assert dependencies(b.graph(outputs)) == [[], []]
