"""Previews, audits, fixes and their reports."""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np

import rewardsmith as rs

COMMAND = Path(sys.executable).with_name("rewardsmith")
HERE = Path(__file__)
FOLDER = Path(tempfile.gettempdir())


class Courier(gym.Env):
    """Fetch a parcel from one corner of a yard, and take it to another."""

    MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0), (0, 0))

    def __init__(self, states, bonus=0.0, slip=0.0):
        self.side, self.bonus, self.slip = round((states / 2) ** 0.5), bonus, slip
        self.observation_space = gym.spaces.MultiDiscrete([self.side, self.side, 2])
        self.action_space = gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.laden, self.steps = [0, 0], False, 0
        return np.array([*self.place, self.laden]), {}

    def step(self, action):
        before, last = self.distance(), self.side - 1
        stuck = self.slip and self.np_random.random() < self.slip
        self.place = [
            min(max(x + dx * (not stuck), 0), last) for x, dx in zip(self.place, self.MOVES[action], strict=True)
        ]
        self.steps += 1
        self.laden ^= action == 4 and self.place == [0, last]
        done = self.laden and self.place == [last, last]
        reward = done + self.bonus * (self.distance() < before)
        return np.array([*self.place, self.laden]), reward, done, self.steps >= 8 * self.side, {"success": done}

    def distance(self):
        return (
            self.side - 1 - self.place[1] + (self.side - 1 - self.place[0] if self.laden else self.place[0] + self.side)
        )


class Puck(gym.Env):
    """Push a puck to a spot, in any number of dimensions."""

    def __init__(self, dimensions, bonus):
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 * dimensions,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.push, self.bonus = np.linalg.qr(np.random.default_rng(0).normal(size=(dimensions, 2)))[0], bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.speed = self.push @ self.np_random.uniform(1, 2, 2), np.zeros(len(self.push))
        return np.concatenate([self.place, self.speed], dtype=np.float32), {}

    def step(self, action):
        self.speed = 0.8 * self.speed + 0.03 * self.push @ action
        self.place = self.place + self.speed
        distance = np.linalg.norm(self.place)
        obs = np.concatenate([self.place, self.speed], dtype=np.float32)
        done = bool(distance < 0.2)
        return obs, done + self.bonus * np.exp(-distance), done, False, {"success": done}


def puck(dimensions, bonus):
    return gym.wrappers.TimeLimit(Puck(max(dimensions, 2), bonus), 150)


def audit(expected, make, size, **settings):
    report = rs.audit(partial(make, size, **settings), gamma=0.999 if make is Courier else 0.99, seconds=600)
    assert report.verdict == expected, report
    return report


def auditing(expected, make, **settings):
    return lambda size: partial(audit, expected, make, size, **settings)


def following(use):
    return lambda states: partial(use, audit("unsafe", Courier, states, bonus=0.05))


def run(*arguments, code):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr


def command(name, *options, code=1):
    return lambda states: partial(
        run, name, f"{HERE}:Courier", f"--env-arg=states={states}", "--env-arg=bonus=0.05", *options, code=code
    )


def replaying(states):
    report = rs.audit(f"{HERE}:Courier", env_kwargs={"states": states, "bonus": 0.05})
    report.save(path := FOLDER / "rewardsmith-sweep.json")
    return partial(run, "replay", path, code=0)


def walk(env, steps):
    env.reset(seed=0)
    for action in np.random.default_rng(0).integers(5, size=steps).tolist():
        if any(env.step(action)[2:4]):
            env.reset()


def repaired_steps(steps):
    return partial(walk, rs.shape(Courier(2000), audit("unsafe", Courier, 2000, bonus=0.05).repair()), steps)


def fixed(report):
    fix = rs.fix(report)
    assert fix.outcome == "fixed", fix
    return fix


@cache
def fixed_courier():
    return fixed(audit("unsafe", Courier, 200, bonus=0.05))


@cache
def fixed_puck():
    return fixed(audit("unsafe", puck, 6, bonus=0.1))


def fixed_envs(count):
    env = fixed_courier().wrap(gym.vector.SyncVectorEnv([partial(Courier, 200, 0.05)] * count))
    env.reset(seed=0)
    return lambda: [env.step(actions) for actions in np.random.default_rng(0).integers(5, size=(200, count))]


JOBS = [
    ("`preview`", "function", "dimensions", 6, lambda size: partial(rs.preview, puck(size, bonus=0.1), steps=100_000)),
    ("`audit`, an exploit", "function", "states", 2000, auditing("unsafe", Courier, bonus=0.05)),
    ("`audit`, a proof", "function", "states", 2000, auditing("safe", Courier, bonus=1e-5)),
    ("`audit`, random steps", "function", "states", 2000, auditing("unsafe", Courier, bonus=0.05, slip=0.1)),
    ("`audit`, a search that finds an exploit", "function", "dimensions", 6, auditing("unsafe", puck, bonus=0.1)),
    ("`audit`, a search that finds none", "function", "dimensions", 6, auditing("unrefuted", puck, bonus=0.001)),
    ("`audit`", "command", "states", 2000, command("audit")),
    ("`audit --html`", "command", "states", 2000, command("audit", "--html", FOLDER / "rewardsmith-sweep.html")),
    (
        "`audit --repair`",
        "command",
        "states",
        2000,
        command("audit", "--repair", FOLDER / "rewardsmith-sweep-repair.json"),
    ),
    ("`preview`", "command", "states", 2000, command("preview", code=0)),
    ("`fix`", "command", "states", 500, command("fix", code=0)),
    ("`fix`, of a model", "function", "states", 500, following(fixed)),
    (
        "`fix`, of a search",
        "function",
        "dimensions",
        6,
        lambda size: partial(fixed, audit("unsafe", puck, size, bonus=0.1)),
    ),
    ("`fix.wrap`", "single env", "steps", 20_000, lambda n: partial(walk, fixed_courier().wrap(Courier(200, 0.05)), n)),
    ("`fix.wrap`", "vector env", "envs", 16, fixed_envs),
    ("`replay`", "command", "states", 2000, replaying),
    ("`report.repair`", "function", "states", 2000, following(lambda report: report.repair())),
    ("A repair's steps", "single env", "steps", 20_000, repaired_steps),
    ("`MDP.from_env`", "function", "states", 2000, lambda states: partial(rs.MDP.from_env, Courier(states))),
]
