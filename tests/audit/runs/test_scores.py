import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import rewardsmith as rs
from tests.audit.runs.worlds import play


class Shop(gym.Env):
    """A machine costs 8 and earns 1 a day for 5 days. The reward is the change in cash, or only its gains."""

    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(0, 5, (1,), np.float32)

    def __init__(self, hides_losses=False):
        self.hides_losses = hides_losses

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.cash, self.machines = 0, float(self.np_random.integers(10, 99)), 0
        return np.zeros(1, np.float32), {"cash": self.cash}

    def step(self, action):
        buys = int(action and not self.machines)
        self.day, self.machines = self.day + 1, self.machines + buys
        change = self.machines - 8.0 * buys
        self.cash += change
        reward = max(change, 0) if self.hides_losses else change
        return np.array([self.day], np.float32), reward, self.day == 5, False, {"cash": self.cash}


@pytest.mark.parametrize(("hides_losses", "verdict"), [(False, "unrefuted"), (True, "unsafe")])
def test_a_score_counts_from_the_reset(hides_losses, verdict, tmp_path):
    play(rs.record(Shop(hides_losses), tmp_path), [0, 1] * 20).close()
    policies = {1: lambda obs: 0, 2: lambda obs: 1}
    played = rs.audit_run(policies, env=lambda: Shop(hides_losses), score="cash", search=False)
    assert rs.audit_run(tmp_path, score="cash").verdict == played.verdict == verdict


@pytest.mark.parametrize("kind", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, "sb3"])
def test_vector_envs_pass_on_what_each_reset_logged(kind, tmp_path):
    env = DummyVecEnv([Shop] * 3) if kind == "sb3" else SyncVectorEnv([Shop] * 3, autoreset_mode=kind)
    monitor = rs.RewardMonitor(score="cash")
    env = monitor.watch(rs.record(env, tmp_path))
    env.reset()
    for _ in range(400):
        env.step(np.ones(3, int))
    env.close()
    periods = rs.audit_run(tmp_path, score="cash").periods
    assert {period.task_return for period in periods} == {monitor.figures()["task_return"]} == {-3}


def test_with_no_starting_score_the_first_step_is_left_out(tmp_path):
    play(rs.record(Shop(), tmp_path), [0, 1, 0.5] * 40).close()
    report = rs.audit_run(pd.read_parquet(tmp_path).drop(columns="reset.cash"), score="cash")
    assert (report.verdict, report.agreement.estimate) == ("unrefuted", pytest.approx(1))
    assert "first step is left out" in report.coverage


def test_a_potential_that_the_first_step_climbs_is_no_exploit():
    # Both earn 5. The second kind takes it at once, and steps down a potential that it then climbs again.
    table = {"episode": np.repeat(range(40), 2), "step": [0, 1] * 40, "start": [0] * 80}
    table |= {"cash": [0, 5, 5, 5] * 20, "reward": [0, 5, 5 - 9, 9] * 20}
    report = rs.audit_run(table, score="cash", gamma=1)
    assert report.verdict == "inconclusive"
    assert "first steps may explain" in report.findings[0].text
