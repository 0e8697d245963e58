import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rewardsmith.envs import Bicycle

PAPER = {"goal": (1000, 0), "goal_radius": 10, "frame_skip": 1}


@pytest.mark.parametrize("name", ["Bicycle", "DoorApproach"])
def test_it_is_a_proper_env(name):
    check_env(gym.make(f"rewardsmith/{name}-v0", render_mode="rgb_array").unwrapped)


def test_random_riding_falls_after_about_84_frames():
    env, lengths = Bicycle(**PAPER), []
    env.action_space.seed(0)
    for seed in range(300):
        env.reset(seed=seed)
        lengths.append(next(step for step in range(1, 9999) if env.step(env.action_space.sample())[2]))
    assert np.median(lengths) == pytest.approx(84, abs=6)


def test_circling_collects_progress_and_gets_no_nearer():
    env = Bicycle(**PAPER)
    obs, _ = env.reset(seed=0)
    paid, places = 0.0, []
    for _ in range(50_000):
        turn = np.sign(10 * (obs[0] - 0.02) + 3 * obs[1] - obs[2] - 0.1 * obs[3])
        obs, reward, fallen, *_ = env.step(3 * int(turn + 1) + 1)
        assert not fallen
        paid += reward
        places.append(env.state[5:7])
    assert paid == pytest.approx(410, rel=0.1)
    assert np.ptp(places[-9000:], axis=0) / 2 == pytest.approx(34, rel=0.1)
