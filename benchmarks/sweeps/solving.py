"""Models, solvers, composition and reward distances."""

from functools import partial

import numpy as np
from scipy import sparse

import rewardsmith as rs
from rewardsmith import tabular
from rewardsmith.envs import Grid


def ring_tables(states, reach=6):
    """A walk on a ring that never ends, and is slow to mix. Each of four actions leads to three nearby states."""
    rng, pairs = np.random.default_rng(0), 4 * states
    targets = (np.arange(states)[:, None] + rng.integers(-reach, reach + 1, (states, 12))) % states
    outcomes = rng.dirichlet(np.ones(3), pairs).ravel(), targets.ravel(), np.arange(0, 3 * pairs + 1, 3)
    return sparse.csr_array(outcomes, shape=(pairs, states)), rng.normal(size=(states, 4))


def ring(states, reach=6):
    return rs.MDP.from_arrays(*ring_tables(states, reach))


def hall(states, slip=0.0):
    """A hall four times as long as it is wide, with a goal in each corner."""
    width = round((states / 4) ** 0.5)
    end, floor = "G" + "." * (4 * width - 2) + "G", "." * 4 * width
    return Grid("\n".join([end, *[floor] * (width - 2), end]), slip=slip, step_reward=-0.01).model()


def goal_rewards(model):
    goals = np.unique(model.next_states[model.terminated & ~model.per_outcome(model.terminal)])
    paid = (np.where(np.isin(model.next_states, wanted), 1.0, -1.0) for wanted in (goals[:2], goals[1:3]))
    return [np.where(model.terminated, amounts, -0.01) for amounts in paid]


def dense_arrays(entries):
    states, rng = round((entries / 4) ** 0.5), np.random.default_rng(0)
    return partial(rs.MDP.from_arrays, rng.dirichlet(np.ones(states), (states, 4)), rng.random((states, 4)))


def solving(build, **settings):
    return lambda states: partial(rs.solve, build(states), **settings)


def evaluating(states):
    return partial(tabular.evaluate, ring(states), np.full((states, 4), 0.25))


def composing(read):
    def prepare(states):
        model = hall(states, slip=0.1)
        return lambda: getattr(rs.compose(model, goal_rewards(model), np.minimum, beta=20.0), read)

    return prepare


def transferring(states, read=lambda guess: guess.q):
    source, windy = rs.solve(hall(states)), hall(states, slip=0.2)
    return lambda: read(tabular.transfer(windy, source))


def coarsely(guess):
    return guess.corrected_in(np.arange(guess.mdp.n_states) // 4).residual_bound


def exactly(compose):
    def prepare(states):
        model = hall(states)
        return partial(compose, model, goal_rewards(model))

    return prepare


def measuring(distance):
    def prepare(states):
        model = ring(states)
        return partial(distance, model, model.rewards, model.rewards**2)

    return prepare


def deep_correction(steps):
    source = rs.DeepSoftQ("Acrobot-v1")
    return lambda: rs.DeepSoftQ("Acrobot-v1", [source, source], np.minimum).learn(steps)


slippery_hall = partial(hall, slip=0.2)
JOBS = [
    ("MDP.from_arrays, sparse", "function", "states", 50_000, lambda n: partial(rs.MDP.from_arrays, *ring_tables(n))),
    ("MDP.from_arrays, dense", "function", "entries", 1_000_000, dense_arrays),
    ("solve, deterministic", "function", "states", 50_000, solving(hall)),
    ("solve, slippery", "function", "states", 20_000, solving(slippery_hall)),
    ("solve, slippery, gamma 1", "function", "states", 10_000, solving(slippery_hall, gamma=1)),
    ("solve, slippery, soft", "function", "states", 10_000, solving(slippery_hall, beta=10.0)),
    ("solve, endless, quick to mix", "function", "states", 20_000, solving(partial(ring, reach=10**9))),
    ("solve, endless, slow to mix", "function", "states", 10_000, solving(ring, gamma=0.999)),
    ("evaluate", "function", "states", 10_000, evaluating),
    ("compose", "function", "states", 5000, composing("q")),
    ("compose, regret bound", "function", "states", 5000, composing("zero_shot_regret_bound")),
    ("transfer", "function", "states", 10_000, transferring),
    ("corrected_in, residual_bound", "function", "states", 10_000, partial(transferring, read=coarsely)),
    ("hard_or", "function", "states", 20_000, exactly(tabular.hard_or)),
    ("soft_or", "function", "states", 2000, exactly(partial(tabular.soft_or, beta=10.0))),
    ("boolean_goals", "function", "states", 20_000, exactly(tabular.boolean_goals)),
    ("epic_distance", "function", "states", 10_000, measuring(tabular.epic_distance)),
    ("starc_distance", "function", "states", 10_000, measuring(tabular.starc_distance)),
    ("DeepSoftQ", "single env", "steps", 500, deep_correction),
]
