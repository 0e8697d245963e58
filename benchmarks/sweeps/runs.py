"""Recording, monitoring and auditing a training run."""

import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sweeps.auditing import puck, run

import rewardsmith as rs

FOLDER = Path(tempfile.gettempdir(), "rewardsmith-sweep")


class Terms(gym.Env):
    """Logs made-up terms, in episodes of 50 steps. It is cheap, so that it hides little."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (8,)), gym.spaces.Discrete(2)

    def __init__(self, terms=6):
        self.terms, self.obs = {f"t{number}": 0.1 * number for number in range(terms)}, np.zeros(8, np.float32)

    def reset(self, *, seed=None, options=None):
        self.left = 50
        return self.obs, {}

    def step(self, action):
        self.left -= 1
        info = {"reward_terms": self.terms, "is_success": not self.left and action == 1}
        return self.obs, sum(self.terms.values()), not self.left, False, info


def recorded(env):
    env.folder = tempfile.TemporaryDirectory()
    return rs.record(env, env.folder.name)


def monitored(env):
    return rs.RewardMonitor().watch(env)


def walk(env, steps):
    single = isinstance(env, gym.Env)
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(2, size=steps if single else (steps, env.num_envs)):
        if env.step(action)[2] is True:
            env.reset()
    env.close()


def one_env(watch):
    return lambda steps: partial(walk, watch(Terms()), steps)


def many_terms(watch):
    return lambda terms: partial(walk, watch(Terms(terms)), 5000)


def many_envs(watch):
    return lambda envs: partial(walk, watch(gym.vector.SyncVectorEnv([Terms] * envs)), 200)


def by_hand(envs):
    rng, monitor = np.random.default_rng(0), rs.RewardMonitor()

    def feed():
        for draws in rng.random((500, envs)):
            info = {"reward_terms": {"a": draws, "b": -draws / 2}, "is_success": draws < 0.005}
            monitor.step(draws / 2, draws < 0.005, draws > 0.995, info, obs=np.zeros((envs, 8)))

    return feed


def table(rows, terms=6, length=100):
    rng, (episode, step) = np.random.default_rng(0), np.divmod(np.arange(rows), length)
    paid, is_last = rng.random((terms, rows)).round(4), step == length - 1
    won = is_last & (rng.random(rows) < 0.5)
    paid[0] += 1000 * won
    columns = {"episode": episode, "step": step, "reward": paid.sum(axis=0).round(4), "success": won}
    columns |= {"terminated": won, "truncated": is_last & ~won, "obs_0": rng.random(rows).round(4)}
    return pa.table(columns | {f"reward_t{number}": values for number, values in enumerate(paid)})


def saved(suffix, rows):
    FOLDER.mkdir(exist_ok=True)
    write = pa.csv.write_csv if suffix == "csv" else pa.parquet.write_table
    write(table(rows), path := FOLDER / f"steps.{suffix}")
    return path


def from_file(suffix, **options):
    return lambda rows: partial(rs.audit_run, saved(suffix, rows), **options)


def won(obs, info):
    return info["success"] > 0


def from_policies(episodes):
    policies = {step: lambda obs, push=step / 10: np.full(2, -push) for step in range(4)}
    return partial(rs.audit_run, policies, partial(puck, 6, 0.1), episodes=episodes, search=False)


JOBS = [
    ("`record`", "single env", "steps", 20_000, one_env(recorded)),
    ("`record`", "single env", "terms", 10, many_terms(recorded)),
    ("`record`", "vector env", "envs", 16, many_envs(recorded)),
    ("`RewardMonitor`", "single env", "steps", 20_000, one_env(monitored)),
    ("`RewardMonitor`", "single env", "terms", 10, many_terms(monitored)),
    ("`RewardMonitor`", "vector env", "envs", 16, many_envs(monitored)),
    ("`RewardMonitor.step`", "function", "envs", 400, by_hand),
    ("`audit_run`, CSV", "function", "rows", 200_000, from_file("csv")),
    ("`audit_run`, Parquet", "function", "rows", 200_000, from_file("parquet")),
    ("`audit_run`, with a success test", "function", "rows", 50_000, from_file("parquet", success=won)),
    ("`audit_run`", "function", "terms", 6, lambda terms: partial(rs.audit_run, table(100_000, terms))),
    ("`audit_run`", "function", "episodes", 20_000, lambda count: partial(rs.audit_run, table(2 * count, length=2))),
    ("`audit_run`, four policies", "function", "episodes", 10, from_policies),
    ("`RunReport.to_html`", "function", "terms", 2, lambda terms: rs.audit_run(table(100_000, terms)).to_html),
    ("`audit-run`", "command", "rows", 200_000, lambda rows: partial(run, "audit-run", saved("csv", rows), code=0)),
]
