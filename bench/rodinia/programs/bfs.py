"""Breadth-first search of a random graph, from several sources."""

import numpy as np
from numba import cuda

SMALL, LARGE = (2000, 2), (2_000_000, 30)  # nodes, sources
TOLERANCE = 0
THREADS = 512


@cuda.jit
def start(source, frontier, reached, visited, cost):
    node = cuda.grid(1)
    if node < cost.size:
        frontier[node] = visited[node] = node == source
        reached[node] = False
        cost[node] = 0 if node == source else -1


@cuda.jit
def expand(offsets, edges, frontier, reached, visited, cost):
    node = cuda.grid(1)
    if node < cost.size and frontier[node]:
        frontier[node] = False
        for edge in range(offsets[node], offsets[node + 1]):
            other = edges[edge]
            if not visited[other]:
                cost[other] = cost[node] + 1
                reached[other] = True


@cuda.jit
def advance(frontier, reached, visited, level, deepest):
    node = cuda.grid(1)
    if node < frontier.size and reached[node]:
        frontier[node] = visited[node] = True
        reached[node] = False
        deepest[0] = level


def generate(nodes, sources):
    rng = np.random.default_rng(2)
    offsets = np.concatenate([[0], rng.integers(2, 9, nodes).cumsum()]).astype(np.int32)
    return offsets, rng.integers(0, nodes, offsets[-1], np.int32), sources


def run(offsets, edges, sources):
    nodes = len(offsets) - 1
    blocks = (nodes + THREADS - 1) // THREADS
    d_offsets, d_edges = cuda.to_device(offsets), cuda.to_device(edges)
    frontier, reached, visited = (cuda.device_array(nodes, np.bool_) for _ in range(3))
    costs = cuda.device_array((sources, nodes), np.int8)
    for source in range(sources):
        cost, deepest, level = costs[source], cuda.to_device(np.zeros(1, np.int32)), 0
        start[blocks, THREADS](source, frontier, reached, visited, cost)
        while deepest[0] == level:
            level += 1
            expand[blocks, THREADS](d_offsets, d_edges, frontier, reached, visited, cost)
            advance[blocks, THREADS](frontier, reached, visited, level, deepest)
    return costs.copy_to_host()


def expected(offsets, edges, sources):
    costs = np.full((sources, len(offsets) - 1), -1)
    tails = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    for source, cost in enumerate(costs):
        frontier, level = np.array([source]), 0
        while frontier.size:
            cost[frontier] = level
            heads = edges[cost[tails] == level]
            frontier, level = heads[cost[heads] < 0], level + 1
    return costs
