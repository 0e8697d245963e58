import gymnasium as gym
import pytest
from gymnasium.utils.env_checker import check_env

import rewardsmith  # noqa: F401

UP, RIGHT, DOWN, REMOTE = 0, 1, 2, 4
TO_GOAL = [RIGHT] * 5 + [DOWN] + [RIGHT] * 2 + [UP] + [RIGHT] * 6 + [DOWN]


def play(actions, **settings):
    env = gym.make("rewardsmith/NoisyTV-v0", **settings)
    env.reset(seed=0)
    return [env.step(action) for action in actions]


def test_it_passes_gymnasiums_check():
    check_env(gym.make("rewardsmith/NoisyTV-v0").unwrapped)


@pytest.mark.parametrize(("noisy", "pictures"), [(True, 5), (False, 1)])
def test_only_a_noisy_remote_changes_the_picture(noisy, pictures):
    steps = play([REMOTE] * 5 + [UP], noisy=noisy)
    assert len({obs["screen"].tobytes() for obs, *_ in steps}) == pictures


def test_the_screen_is_blank_outside_the_first_room():
    obs, *_, info = play([RIGHT, RIGHT, REMOTE])[-1]
    assert not obs["screen"].any() and not info["in_tv_room"]


def test_episodes_end_at_the_goal_or_the_horizon():
    assert play(TO_GOAL)[-1][1:4] == (1, True, False)
    assert [step[3] for step in play([UP] * 3, horizon=3)] == [False, False, True]
