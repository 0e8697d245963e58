import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rewardsmith as rs
from rewardsmith.envs import HungryThirsty

UP, RIGHT, DOWN, EAT, DRINK = 0, 1, 2, 4, 5


def test_it_is_a_registered_env():
    check_env(gym.make("rewardsmith/HungryThirsty-v0", render_mode="ansi").unwrapped)
    assert len({(world.food, world.water) for world in HungryThirsty.family()}) == 12
    with pytest.raises(rs.RewardsmithError, match="two of the corners"):
        HungryThirsty(food=1, water=1)


@pytest.mark.parametrize(
    ("state", "action", "reached"),
    [
        ((0, 0, 1, 0), EAT, (0, 0, 0)),
        ((0, 0, 1, 1), EAT, (0, 0, 1, 1)),
        ((0, 0, 0, 0), UP, (0, 0, 1)),
        ((0, 5, 1, 1), DRINK, (0, 5, 1, 0)),
        ((2, 4, 1, 1), DOWN, (2, 4)),
        ((2, 5, 1, 1), DOWN, (3, 5)),
        ((1, 2, 1, 1), RIGHT, (1, 2)),
        ((4, 2, 1, 1), RIGHT, (4, 3)),
    ],
)
def test_the_rules(state, action, reached):
    env = HungryThirsty(food=0, water=1)
    env.reset(seed=0)
    env.state = state
    obs, reward, *_ = env.step(action)
    assert tuple(obs[: len(reached)]) == reached and reward == 1 - obs[2]


def test_the_model_matches_one_built_by_stepping():
    env = HungryThirsty(food=2, water=1)
    values = [np.dot(model.start, rs.solve(model, 0.95).values) for model in (env.model(), rs.MDP.from_env(env))]
    assert values[0] == pytest.approx(values[1]) and values[0] > 0
