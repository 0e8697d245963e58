"""Exploration, subgoals, options, their learners, and the reference envs."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from rewardsmith import skills
from rewardsmith.envs import Grid, Playroom, open_map, random_rooms

_CELLS_PER_ROOM = 50


def rooms(states, **settings):
    side = max(2, round((states / _CELLS_PER_ROOM) ** 0.5))
    return Grid(random_rooms(side, side, largest=11, seed=31).text, **settings)


def errands(states):
    """An open square with two keys to fetch."""
    side = max(4, round((states / 4) ** 0.5))
    cells = np.full((side, side), ".")
    cells[0, 0], cells[0, -1], cells[-1, 0], cells[-1, -1] = "S", "a", "b", "G"
    return Grid("\n".join(map("".join, cells)), observation="coordinates")


def exploring(make):
    return lambda states: partial(skills.explore, make(states))


def on_rooms(job):
    return lambda states: partial(job, skills.explore(rooms(states)))


def subgoals(*methods):
    return on_rooms(lambda world: [skills.find_subgoals(world, method) for method in methods])


def with_options(job):
    def prepare(states):
        world = skills.explore(rooms(states))
        return partial(job, world, skills.cluster_options(world))

    return prepare


def doorway_options_and_potential(world):
    doors = world.observations[:: world.n_states // 10]
    return skills.subgoal_options(world, doors), skills.subgoal_potential(world, doors, 0.99)


def factored(find):
    def prepare(states):
        world = skills.explore(errands(states))
        return partial(find, world, factors=lambda obs: (1000 * obs[0] + obs[1], obs[2] % 2, obs[2] // 2))

    return prepare


def save_and_load(world, options):
    with tempfile.TemporaryDirectory() as folder:
        skills.save_options(path := Path(folder, "options.json"), options)
        skills.load_options(path)


def learning(live):
    def prepare(steps):
        env = rooms(1500)
        world = skills.explore(env)
        return partial(skills.OptionLearner(env if live else world, skills.cluster_options(world)).learn, steps)

    return prepare


def act_at_random(env, steps):
    env.reset(seed=0)
    env.action_space.seed(0)
    while steps > 0:
        *_, terminated, truncated, info = env.step(env.action_space.sample())
        steps -= info.get("duration", 1)
        if terminated or truncated:
            env.reset()


def wrapped(count):
    env = rooms(1500)
    world = skills.explore(env)
    goals = np.random.default_rng(0).choice(world.observations, count, replace=False).tolist()
    return partial(act_at_random, skills.OptionActions(env, skills.subgoal_options(world, goals)), 20_000)


def reference_envs(steps):
    envs = [gym.make(name) for name in gym.registry if name.startswith("rewardsmith/")]
    return lambda: [act_at_random(env, steps) for env in envs]


def play(steps, salient=Playroom.salient):
    return partial(skills.IntrinsicAgent(Playroom(), salient).learn, steps)


def limited(states):
    return gym.wrappers.TimeLimit(Grid(open_map(side := round(states**0.5))), 3 * side)


JOBS = [
    ("`explore`", "single env", "states", 5000, exploring(rooms)),
    ("`explore`, with a time limit", "single env", "states", 1500, exploring(limited)),
    ("`explore`, with slips", "single env", "states", 300, exploring(partial(rooms, slip=0.2))),
    ("`betweenness`", "function", "states", 5000, subgoals("betweenness")),
    ("`clustering`, `salience`", "function", "states", 5000, subgoals("clustering", "salience")),
    ("`l_cut`, `relative_novelty`", "function", "states", 5000, subgoals("l_cut", "relative_novelty")),
    (
        "`diverse_density`, `frequency_gradient`",
        "function",
        "states",
        5000,
        subgoals("diverse_density", "frequency_gradient"),
    ),
    ("`subgoal_options`, `subgoal_potential`", "function", "states", 5000, on_rooms(doorway_options_and_potential)),
    ("`cluster_options`", "function", "states", 1500, on_rooms(skills.cluster_options)),
    ("`eigenoptions`", "function", "states", 5000, on_rooms(skills.eigenoptions)),
    ("`policy_blocks`", "function", "states", 1500, on_rooms(skills.policy_blocks)),
    ("`mdl_options`", "function", "states", 500, on_rooms(skills.mdl_options)),
    ("`reuse_option`", "function", "states", 1500, on_rooms(skills.reuse_option)),
    ("`shared_values` of cluster options", "function", "states", 500, with_options(skills.shared_values)),
    ("`hexq_options`", "function", "states", 1500, factored(skills.hexq_options)),
    ("`visa_options`", "function", "states", 1500, factored(skills.visa_options)),
    ("`option_models` of cluster options", "function", "states", 1500, with_options(skills.option_models)),
    ("`plan` with cluster options", "function", "states", 1500, with_options(skills.plan)),
    ("`save_options`, `load_options`", "function", "states", 1500, with_options(save_and_load)),
    ("`OptionLearner`, on a model", "function", "steps", 200_000, learning(live=False)),
    ("`OptionLearner`", "single env", "steps", 20_000, learning(live=True)),
    ("`OptionActions`, 20,000 steps", "single env", "options", 10, wrapped),
    ("`IntrinsicAgent`", "single env", "steps", 20_000, play),
    ("`IntrinsicAgent`, finding its own events", "single env", "steps", 20_000, partial(play, salient=None)),
    ("`Grid` and its model", "function", "states", 100_000, lambda n: lambda: Grid(open_map(round(n**0.5))).model()),
    ("The reference envs", "single env", "steps each", 1000, reference_envs),
]
