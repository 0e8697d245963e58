from collections import Counter

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rewardsmith as rs
from rewardsmith.envs.scrambled_arm import SPEED


@pytest.mark.parametrize("name", ["CostlyBandit", "HazardMaze", "ScrambledArm"])
def test_each_is_a_registered_env(name):
    check_env(gym.make(f"rewardsmith/{name}-v0").unwrapped)
    with pytest.raises(rs.RewardsmithError, match="cost"):
        gym.make(f"rewardsmith/{name}-v0", cost=-10)


def test_the_bandit_steps_as_its_model_says():
    env = gym.make("rewardsmith/CostlyBandit-v0", motors=2, cost=3, noise=0.2).unwrapped
    env.reset(seed=0)
    model = env.worlds()[env.working]
    for action in range(3):
        seen = Counter(env.step(action)[:2] for _ in range(2000))
        span = slice(*model.offsets[action : action + 2])
        outcomes = zip(model.next_states[span], model.rewards[span], strict=True)
        assert [seen[outcome] / 2000 for outcome in outcomes] == pytest.approx(model.probabilities[span], abs=0.03)


def test_one_gate_of_each_wall_is_safe():
    env = gym.make("rewardsmith/HazardMaze-v0")
    outcomes = Counter()
    for seed in range(90):
        env.reset(seed=seed)
        first, second = (gate == 1 for gate in env.unwrapped.safe_gates)
        steps = [env.step(1) for _ in range(4 if first and second else 3 if first else 1)]
        assert [step[2] for step in steps] == [False] * (len(steps) - 1) + [True]
        assert (steps[-1][1], steps[-1][4]["is_success"]) == ((1, True) if first and second else (-10, False))
        outcomes[env.unwrapped.safe_gates] += 1
    assert len(outcomes) == len(env.unwrapped.worlds()) == 9


def test_the_arm_can_be_driven_once_each_motor_has_been_tried():
    env, wirings = rs.free_play(gym.make("rewardsmith/ScrambledArm-v0"), 2, from_start=True), set()
    for seed in range(60):
        env.reset(seed=seed)
        wiring = env.unwrapped.wiring
        np.testing.assert_allclose(env.step(np.array([1, 0]))[0][4:], wiring[:, 0], atol=1e-6)
        obs, _, _, _, info = env.step(np.array([0, 0]))
        assert (info["withheld_reward"] < -2) == (wiring[:, 0].sum() < 0)
        for _ in range(10):
            obs, reward, *_ = env.step(np.linalg.solve(wiring, obs[2:4] / SPEED))
        assert reward == pytest.approx(1)
        wirings.add(np.sign(wiring + 0.0).tobytes())
    assert len(wirings) == 8
