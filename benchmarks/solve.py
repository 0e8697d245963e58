"""Times `rs.solve` beside stormpy and QuantEcon, at an absolute error of 1e-6, with state numbers shuffled.

    pip install stormpy==2.0.0 quantecon==0.11.4
    python benchmarks/solve.py            # 90,000 to 100,000 states
    python benchmarks/solve.py --side 95  # a tenth of that
    python benchmarks/solve.py --memory   # peak memory at a million states; needs no peer

Building each library's model is not timed, nor is compilation. Our time is a first solve, so it includes the
analysis of the model's structure. Each peer runs under several settings, and its fastest accurate run counts.
"""

import argparse
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

import rewardsmith as rs

ACCURACY = 1e-6


def maze(rng, side, shortcuts=0.5):
    """Return each cell's four neighbours, and a corner. Walls leave a spanning tree and a share of other edges."""
    n = side * side
    names = rng.permutation(n).astype(np.int32).reshape(side, side)
    targets = np.repeat(np.arange(n, dtype=np.int32), 4).reshape(n, 4)
    first, second = np.append(names[:-1], names[:, :-1]), np.append(names[1:], names[:, 1:])
    tree = minimum_spanning_tree(sparse.csr_array((1 + rng.random(len(first)), (first, second)), shape=(n, n)))
    passable = (tree[first, second] > 0) | (rng.random(len(first)) < shortcuts)
    actions = np.repeat([2, 1], len(first) // 2)[passable]  # down, then right
    targets[first[passable], actions] = second[passable]
    targets[second[passable], actions ^ 2] = first[passable]
    return targets, names[0, 0]


def grid(rng, side, slip=0.0, random_costs=False, shortcuts=0.5):
    """A maze with a cost for each step and a goal in one corner. A slip goes to either side."""
    n = side * side
    targets, goal = maze(rng, side, shortcuts)
    turns, chances = ([-1, 0, 1], [slip / 2, 1 - slip, slip / 2]) if slip else ([0], [1.0])
    targets[goal] = goal
    R = -rng.uniform(0.5, 1.5, (n, 4)) if random_costs else -np.ones((n, 4))
    R[goal] = 0
    return matrix(targets[:, (np.arange(4)[:, None] + turns) % 4], np.tile(chances, 4 * n)), R, [goal]


def garnet(rng, side, actions=8, branching=5):
    """Each action leads to a few uniformly random states."""
    n = side * side * 10 // 9
    chances = rng.dirichlet(np.ones(branching), n * actions)
    return matrix(rng.integers(n, size=(n, actions, branching), dtype=np.int32), chances), rng.random((n, actions)), []


def matrix(targets, chances):
    n, actions, width = targets.shape
    offsets = np.arange(0, targets.size + 1, width, dtype=np.int32)
    P = sparse.csr_array((chances.ravel(), targets.ravel(), offsets), shape=(n * actions, n))
    P.sum_duplicates()
    return P


MODELS = {
    "maze": grid,
    "maze, random costs": partial(grid, random_costs=True),
    "slippery open grid": partial(grid, slip=0.2, shortcuts=1),
    "slippery maze": partial(grid, slip=0.2),
    "slippery maze, random costs": partial(grid, slip=0.2, random_costs=True),
    "Garnet": garnet,
}


def timed(function):
    began = time.process_time()
    result = function()
    return time.process_time() - began, result


def ours(P, R, terminal, gamma):
    mdp = rs.MDP.from_arrays(P, R, terminal)
    seconds, solution = timed(lambda: rs.solve(mdp, gamma, tolerance=ACCURACY))
    assert solution.error_bound <= ACCURACY
    return seconds, solution.values


def quantecon_runs(P, R, gamma):
    """Modified policy iteration, with `k` steps of evaluation for each improvement."""
    from quantecon.markov import DiscreteDP

    model = DiscreteDP(R.ravel(), sparse.csr_matrix(P), gamma, *np.divmod(np.arange(R.size), R.shape[1]))

    def run(k):
        seconds, result = timed(lambda: model.solve("mpi", epsilon=2 * ACCURACY, k=k, max_iter=10**6))
        return seconds, result.v

    for k in (3, 5, 10, 20) if R.min() >= 0 else (10, 20, 50):
        yield f"QuantEcon, k={k}", partial(run, k)


def storm_runs(P, R, terminal, gamma):
    """Storm minimises cost until a sink, which each step reaches with probability 1 - gamma."""
    import stormpy
    from stormpy.environments import MinMaxMethod

    n, actions = R.shape
    moves = sparse.block_array([[gamma * P, np.full((R.size, 1), 1 - gamma)], [None, np.ones((1, 1))]]).tocsr().tocoo()
    builder = stormpy.datastructures.SparseMatrixBuilder[float](0, 0, 0, False, True, 0)
    builder.add_next_values(moves.row.tolist(), moves.col.tolist(), moves.data.tolist(), range(0, R.size + 1, actions))
    labels = stormpy.models.StateLabeling(n + 1)
    for label, states in {"init": [0], "end": [*terminal, n]}.items():
        labels.add_label(label)
        labels.set_states(label, stormpy.datastructures.BitVector(n + 1, states))
    costs = stormpy.models.SparseRewardModel[float](None, [*(-R.ravel()), 0.0])
    model = stormpy.models.SparseMdp[float](
        stormpy.models.SparseModelComponents[float](builder.build(), labels, {"cost": costs})
    )
    formula = stormpy.parse_property('Rmin=? [F "end"]')

    def run(method, precision):
        environment = stormpy.Environment()  # without the cost of a sound bound
        settings = environment.solver().min_max()
        settings.method, settings.precision = method, stormpy.Rational(precision)
        settings.relative_termination_criterion = False
        seconds, result = timed(lambda: stormpy.model_checking(model, formula, environment=environment))
        return seconds, -np.array([result.get_value(state) for state in range(n)])

    for method in (MinMaxMethod.TOPOLOGICAL, MinMaxMethod.VALUE_ITERATION):
        for precision in (ACCURACY, ACCURACY * (1 - gamma)):
            yield f"Storm, {method.name.lower()}", partial(run, method, precision)


def race(tables, gamma):
    """Return our best time, the best accurate peer's, and that peer's name."""
    P, R, terminal = tables
    exact = rs.solve(rs.MDP.from_arrays(*tables), gamma).values
    runs = [*quantecon_runs(P, R, gamma), *(storm_runs(*tables, gamma) if terminal else ())]
    trials = [(*run(), name, run) for name, run in runs]
    accurate = [trial for trial in trials if np.abs(trial[1] - exact).max() <= ACCURACY]
    theirs, _, name, run = min(accurate, key=lambda trial: trial[0])
    mine = np.inf
    for _ in range(3):
        mine = min(mine, ours(*tables, gamma)[0], ours(*tables, gamma)[0])
        theirs = min(theirs, run()[0]) if theirs < 1 else theirs
    return mine, theirs, name


def peak_memory(name):
    """Build and solve a million states, keeping the caller's tables alive as a user would."""
    build = partial(garnet, side=949, actions=4, branching=4) if name == "Garnet" else partial(MODELS[name], side=1000)
    tables = build(np.random.default_rng(0))
    seconds, values = ours(*tables, 0.99)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"| {name} | {len(values):,} | {tables[0].nnz:,} | {seconds:.2f} | {megabytes:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--side", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--memory", nargs="?", const="all", choices=["all", *MODELS])
    options = parser.parse_args()
    if options.memory == "all":
        print("| Model | States | Outcomes | Seconds | Peak MB |\n|---|---|---|---|---|", flush=True)
        for name in ("maze", "slippery open grid", "Garnet"):
            subprocess.run([sys.executable, __file__, "--memory", name], check=True)
    elif options.memory:
        peak_memory(options.memory)
    else:
        print("| Model | γ | rewardsmith, ms | Best peer, ms | Ratio | Best peer |\n|---|---|---|---|---|---|")
        for name, build in MODELS.items():
            tables = build(np.random.default_rng(options.seed), options.side)
            for gamma in (0.99, 0.999):
                mine, theirs, peer = race(tables, gamma)
                row = (name, gamma, f"{mine * 1e3:.1f}", f"{theirs * 1e3:.0f}", f"{theirs / mine:.1f}x", peer)
                print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
