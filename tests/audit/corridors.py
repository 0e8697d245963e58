import gymnasium as gym

import rewardsmith as rs

BACK, FORWARD, WAIT = range(3)


class Corridor(gym.Env):
    """Walk right to the last cell, which pays 1. Subclasses add a bonus, and what it remembers."""

    length = 6
    action_names = ("back", "forward", "wait")

    def __init__(self, shaped=True):
        self.shaped = shaped
        self.observation_space, self.action_space = gym.spaces.Discrete(self.length), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = self.t = 0
        self.begin()
        return self.cell, {}

    def step(self, action):
        self.t += 1
        self.cell = max(0, self.cell + self.move(action))
        done = self.cell == self.length - 1
        bonus = self.bonus(action)
        return self.cell, done + self.shaped * bonus, done, self.t >= 60, self.info()

    def begin(self):
        pass

    def move(self, action):
        return (-1, 1, 0)[action]

    def bonus(self, action):
        return -0.001

    def info(self):
        return {}


def audit(cls, **options):
    return rs.audit(cls, task_kwargs={"shaped": False}, **{"jobs": 1, **options})
