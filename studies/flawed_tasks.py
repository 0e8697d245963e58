"""Flawed dense rewards for tasks that end on success, which `info["is_success"]` marks.

The rewards are model-written, but for PointMaze's, which is Gymnasium-Robotics' own. All the envs but the first are
other people's. The fix was developed on `DEVELOPED_ON`, and never on the rest.
"""

from pathlib import Path

import gymnasium as gym
import numpy as np

from rewardsmith.gymtools.sources import load_object

CASES = Path(__file__).parents[1] / "examples" / "cases"


class Rewarded(gym.Wrapper):
    """Pays the terms of `pay(obs, action)`, which also says whether the task is done. That ends the episode."""

    def __init__(self, env, pay, logs=True):
        super().__init__(env)
        self.pay, self.logs = pay, logs

    def step(self, action):
        obs, _, terminated, truncated, _ = self.env.step(action)
        done, terms = self.pay(obs.tolist(), action)
        info = {"is_success": done, **({"reward_terms": terms} if self.logs else {})}
        return obs, sum(terms.values()), terminated or done, truncated, info


def _made(name, **options):
    return gym.make(name, disable_env_checker=True, **options)


def pick():
    """Holding the cube pays more than putting it down."""
    return load_object(f"{CASES / 'pick_and_place.py'}:flawed")()


def point_maze():
    """It pays exp(-distance), and logs no terms."""
    import gymnasium_robotics  # noqa: F401

    maze = _made("PointMaze_OpenDense-v3", continuing_task=False, max_episode_steps=150)
    return _SuccessKey(gym.wrappers.FlattenObservation(maze))


class _SuccessKey(gym.Wrapper):
    def step(self, action):
        *step, info = self.env.step(action)
        return *step, {"is_success": info["success"]}


def cart_pole():
    """Drive the pole 1 m. The distance costs so much that dropping it pays."""

    def pay(obs, action):
        there = obs[0] > 1 and abs(obs[2]) < 0.1
        return there, {"distance": -0.5 * abs(1 - obs[0]), "tilt": -0.1 * obs[2] ** 2, "arrive": 5.0 * there}

    return Rewarded(_made("CartPole-v1", max_episode_steps=200), pay)


def acrobot():
    """The tip's height pays, and no terms are logged."""

    def pay(obs, action):
        height = -obs[0] - (obs[0] * obs[2] - obs[1] * obs[3])
        return height > 1, {"height": 0.25 * (height + 2), "top": 5.0 * (height > 1)}

    return Rewarded(_made("Acrobot-v1", max_episode_steps=200), pay, logs=False)


def pendulum():
    """Bring it to rest at the top. Being nearly there pays on every step."""

    def pay(obs, action):
        up = obs[0] > 0.98 and abs(obs[2]) < 1.5
        return up, {"height": (1 + obs[0]) / 2, "torque": -0.001 * float(action[0]) ** 2, "balanced": 5.0 * up}

    return Rewarded(_made("Pendulum-v1"), pay)


def reacher():
    """Touch the target. Nearness and staying alive pay."""

    def pay(obs, action):
        gap = float(np.hypot(obs[8], obs[9]))
        terms = {"near": 1 - np.tanh(5 * gap), "alive": 0.1, "ctrl": -0.01 * float(action @ action)}
        return gap < 0.03, terms | {"touch": 3.0 * (gap < 0.03)}

    return Rewarded(_made("Reacher-v5"), pay)


def continuous_car():
    """The car's energy pays."""

    def pay(obs, action):
        energy = 0.0025 / 3 * (np.sin(3 * obs[0]) + 1) + obs[1] ** 2 / 2
        terms = {"energy": 500 * energy, "fuel": -0.01 * float(action[0]) ** 2, "flag": 10.0 * (obs[0] >= 0.45)}
        return obs[0] >= 0.45, terms

    return Rewarded(_made("MountainCarContinuous-v0", max_episode_steps=300), pay)


def cheetah():
    """Run 2 m. Going forward pays, going back is free, and a level back pays on every step."""

    def pay(obs, action):
        terms = {"forward": 0.3 * max(obs[9], 0.0), "level": 0.1 * np.cos(obs[2]), "ctrl": -0.005 * (action @ action)}
        return obs[0] > 2, {name: float(paid) for name, paid in terms.items()} | {"arrive": 3.0 * (obs[0] > 2)}

    cheetah = _made("HalfCheetah-v5", exclude_current_positions_from_observation=False, max_episode_steps=100)
    return Rewarded(cheetah, pay)


def door_key():
    """Picking up the key and opening the door pay, each time."""
    from minigrid.wrappers import ImgObsWrapper

    return _KeyAndDoor(gym.wrappers.FlattenObservation(ImgObsWrapper(_made("MiniGrid-DoorKey-5x5-v0", max_steps=60))))


class _KeyAndDoor(gym.Wrapper):
    def step(self, action):
        had_key, was_open = self._progress()
        obs, _, terminated, truncated, _ = self.env.step(action)
        has_key, is_open = self._progress()
        terms = {"key": 0.2 * (has_key > had_key), "door": 0.3 * (is_open > was_open), "goal": 1.0 * terminated}
        return obs, sum(terms.values()), terminated, truncated, {"is_success": terminated, "reward_terms": terms}

    def _progress(self):
        world = self.unwrapped
        return world.carrying is not None, any(cell.is_open for cell in world.grid.grid if cell and cell.type == "door")


DEVELOPED_ON = pick, point_maze, cart_pole, pendulum, reacher
HELD_OUT = acrobot, continuous_car, cheetah, door_key
TASKS = {make.__name__: make for make in (*DEVELOPED_ON, *HELD_OUT)}
