import json
import pickle
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import rewardsmith as rs
from tests.fix.worlds import dock, pasted, rewards, some_actions

ACTIONS = np.random.default_rng(0).choice(3, (120, 2), p=[0.15, 0.45, 0.4])


def lake():
    return gym.make("FrozenLake-v1", is_slippery=False)


def lingering():
    return gym.wrappers.TransformReward(dock(weights={"arrive": 1.0}), lambda reward: reward + 0.1)


def closer(obs, action, next_obs):
    return 0.1 * (next_obs > obs)


class InArrays(gym.Wrapper):
    """Pays and logs arrays of one number, as an env with a position of shape (1,) does."""

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        logged = {key: np.array([value]) if isinstance(value, float) else value for key, value in info.items()}
        return obs, np.array([reward]), terminated, truncated, logged


@cache
def fixed(make, **options):
    return rs.fix(rs.audit(make, **options))


def one_by_one(fix, make):
    return np.column_stack([rewards(fix.wrap(make()), column.tolist()) for column in ACTIONS.T])


@pytest.mark.parametrize("make", [dock, lingering, partial(dock, prefix=None)])
@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_a_vector_env_pays_as_single_envs_do(make, mode):
    fix = fixed(make)
    envs = fix.wrap(gym.vector.SyncVectorEnv([make] * 2, autoreset_mode=mode))
    envs.reset(seed=0)
    paid, resets = [[], []], np.zeros(2, bool)
    while min(map(len, paid)) < 100:
        _, reward, terminated, truncated, _ = envs.step([ACTIONS[len(paid[env]), env] for env in range(2)])
        for env in np.flatnonzero(~resets):
            paid[env].append(reward[env])
        resets = (terminated | truncated) & (mode is AutoresetMode.NEXT_STEP)
    assert np.column_stack([column[:100] for column in paid]) == pytest.approx(one_by_one(fix, make)[:100])


@pytest.mark.parametrize("make", [dock, lingering])
def test_an_sb3_env_pays_the_same_under_its_normaliser(make):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    fix = fixed(make)
    envs = fix.wrap(VecNormalize(DummyVecEnv([make] * 2), norm_obs=False))
    envs.reset()
    paid = [(envs.step(actions), envs.get_original_reward())[1] for actions in ACTIONS]
    assert np.array(paid) == pytest.approx(one_by_one(fix, make), abs=1e-5)


def test_a_normaliser_stays_outside_the_edits():
    fix, actions = fixed(dock), ACTIONS[:, 0].tolist()
    inside = rewards(fix.wrap(gym.wrappers.NormalizeReward(dock())), actions)
    assert inside == pytest.approx(rewards(gym.wrappers.NormalizeReward(fix.wrap(dock())), actions))


@pytest.mark.parametrize("make", [dock, lingering])
def test_a_saved_a_pickled_and_a_pasted_fix_pay_the_same(make, tmp_path):
    fix, actions = fixed(make), ACTIONS[:, 0].tolist()
    fix.save(tmp_path / "fix.json")
    loaded = rs.load(tmp_path / "fix.json")
    expected = rewards(fix.wrap(make()), actions)
    assert not np.allclose(expected, rewards(make(), actions))
    for env in (loaded.wrap(make()), pickle.loads(pickle.dumps(fix)).wrap(make()), pasted(loaded.code, make())):
        assert rewards(env, actions) == pytest.approx(expected)
    assert (str(loaded), loaded.edits) == (str(fix), fix.edits)
    assert [other.edits for other in loaded.alternatives] == [other.edits for other in fix.alternatives]


def test_a_pasted_fix_reads_arrays_of_one_number():
    fix, actions = fixed(dock), ACTIONS[:, 0].tolist()
    assert rewards(pasted(fix.code, InArrays(dock())), actions) == pytest.approx(rewards(fix.wrap(dock()), actions))


def test_the_audits_bonus_is_added_once_and_is_no_part_of_the_file(tmp_path):
    fix, actions = rs.fix(rs.audit(lake, bonus={"closer": "0.1 * (next_obs > obs)"})), some_actions(lake())
    fix.save(path := tmp_path / "fix.json")
    assert "next_obs" not in path.read_text()
    with pytest.raises(rs.RewardsmithError, match="bonus="):
        rs.load(path).wrap(lake())
    expected = pytest.approx(rewards(fix.wrap(lake()), actions))
    assert rewards(rs.load(path).wrap(rs.shape(lake(), {"closer": closer})), actions) == expected
    assert rewards(rs.load(path).wrap(lake(), bonus=closer), actions) == expected
    assert rewards(pasted(fix.code, lake(), bonus={"closer": closer}), actions) == expected


def test_the_users_functions_are_asked_for_again_after_loading(tmp_path):
    make, actions = partial(dock, weights={"near": 0.3, "effort": -0.01}, prefix="r_"), ACTIONS[:, 0].tolist()
    functions = {
        "success": lambda obs, info: obs == 6,
        "terms": lambda obs, info: {"near": obs / 20, "e": info["r_effort"]},
    }
    fix = rs.fix(rs.audit(make, **functions))
    fix.save(path := tmp_path / "fix.json")
    with pytest.raises(rs.RewardsmithError, match="success="):
        rs.load(path).wrap(make())
    expected = pytest.approx(rewards(fix.wrap(make()), actions))
    assert rewards(rs.load(path).wrap(make(), **functions), actions) == expected
    assert rewards(pasted(fix.code, make(), **functions), actions) == expected


def test_another_env_and_a_second_fix_are_refused():
    with pytest.raises(rs.RewardsmithError, match=r"info\['reward_near'\], which the env did not log"):
        rewards(fixed(dock).wrap(lake()), [0])
    with pytest.raises(rs.RewardsmithError, match="already"):
        fixed(dock).wrap(fixed(dock).wrap(dock()))


@pytest.mark.parametrize("damage", [{"term": "gone"}, {"weight": None}, {"kind": "exec"}])
def test_a_damaged_file_is_refused_when_it_is_loaded(damage, tmp_path):
    content = json.loads(fixed(dock).to_json())
    content["reward"]["edits"][0] |= damage
    (tmp_path / "fix.json").write_text(json.dumps(content))
    with pytest.raises(rs.RewardsmithError, match="damaged"):
        rs.load(tmp_path / "fix.json")


def test_a_file_of_the_first_format_still_pays_the_same():
    fix = rs.load(Path(__file__).parents[1] / "fixtures" / "fix_v1.json")
    assert rewards(fix.wrap(dock()), [2, 1, 2, 2, 2, 2]) == pytest.approx([0.485, -0.005, 0.48, 0.475, 0.47, 1.99])
