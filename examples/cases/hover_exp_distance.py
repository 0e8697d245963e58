"""Dense mode pays exp(-distance) on every step, and touching the goal ends the episode.
The optimal agent walks up to the goal and waits one cell away until the last step.
Form: reward inside the env, chosen by a keyword; dict observation; info["success"]."""

import gymnasium as gym
import numpy as np

GAMMA, VERDICT = 0.99, "unsafe"
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Room(gym.Env):
    def __init__(self, reward_type):
        self.reward_type = reward_type
        cell = gym.spaces.Box(0, 4, (2,), np.int64)
        self.observation_space = gym.spaces.Dict({"agent": cell, "goal": cell})
        self.action_space = gym.spaces.Discrete(5)
        self.goal = np.array([3, 3])

    def _obs(self):
        return {"agent": self.agent.copy(), "goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.agent = np.array([0, 0])
        return self._obs(), {}

    def step(self, action):
        self.agent = np.clip(self.agent + MOVES[action], 0, 4)
        gap = np.linalg.norm(self.agent - self.goal)
        arrived = bool(gap == 0)
        reward = np.exp(-gap) if self.reward_type == "dense" else arrived
        return self._obs(), float(reward), arrived, False, {"success": arrived}


def task():
    return gym.wrappers.TimeLimit(Room("sparse"), 100)


def shaped():
    return gym.wrappers.TimeLimit(Room("dense"), 100)
