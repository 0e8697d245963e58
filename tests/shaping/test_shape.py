import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rewardsmith as rs
from examples.crane import Crane
from rewardsmith.gymtools.info_keys import UNSCORED
from tests.shaping.test_conformance import Lifelong, assert_telescopes, bonus, last, phi
from tests.shaping.walks import ADAPTERS, GAMMA, Walk

TERMS = {
    "potential": lambda: rs.Potential(phi, GAMMA),
    "schedule": lambda: rs.Potential(phi, GAMMA, weight=rs.terms.Linear(1, 0, 10)),
    "refund": lambda: rs.Refund(bonus, GAMMA),
    "lifelong": Lifelong,
    "refunded lifelong": lambda: rs.Refund(Lifelong(), GAMMA),
}
every_term = pytest.mark.parametrize("make", TERMS.values(), ids=TERMS)


def rewards(env, actions=(0, 1, 1, 0), seed=1):
    env.reset(seed=seed)
    return [env.step(action)[1] for action in actions]


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
@every_term
def test_check_env_passes(make):
    check_env(rs.shape(gym.make("tests/Walk-v0"), make()), skip_render_check=True)


@every_term
def test_envs_rebuilt_from_a_spec_start_as_the_first_did_and_share_nothing(make):
    env = rs.shape(gym.make("tests/Walk-v0"), make())
    spec, expected = env.spec, rewards(env)
    assert [rewards(gym.make(spec)) for _ in range(2)] == [expected] * 2
    vector = gym.make_vec(spec, 2)
    vector.reset(seed=[1, 1])
    assert vector.step([0, 0])[1].tolist() == [expected[0]] * 2


@every_term
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("kind", ["single", "vector", "sb3"])
def test_a_copy_made_mid_episode_carries_on_alike(make, clone, kind):
    if kind == "sb3":
        from stable_baselines3.common.vec_env import DummyVecEnv

        env = DummyVecEnv([Walk] * 2)
        env.seed(1)
        env = rs.shape(env, make())
        env.reset()
    else:
        env = rs.shape(Walk() if kind == "single" else SyncVectorEnv([Walk] * 2), make())
        env.reset(seed=1)
    action = 1 if kind == "single" else np.array([1, 0])
    env.step(action)
    twin = clone(env)
    np.testing.assert_array_equal(env.step(action)[1], twin.step(action)[1])


def test_seeded_resets_lose_nothing_that_was_learned():
    term = Lifelong()
    env = rs.shape(Walk(), term)
    for seed, actions in [(1, [0, 1]), (1, [0, 1]), (2, [0]), (3, [0]), (None, [0])]:
        rewards(env, actions, seed)
    assert term.seen == 7


def test_a_term_is_live_in_its_first_env_and_copied_for_the_next():
    class Critic:
        def __call__(self, obs):
            return 1.0

    term = rs.Potential(Critic(), GAMMA)
    first, second = rs.shape(Walk(), term), rs.shape(Walk(), term)
    assert first.terms["potential"] is term
    assert second.terms["potential"] is not term
    assert second.terms["potential"].phi is term.phi
    own_copy = term.copy()
    assert rs.shape(Walk(), own_copy).terms["potential"] is own_copy


def test_terms_are_named_in_info():
    potential = rs.Potential(phi, GAMMA)
    env = rs.shape(Walk(), potential, potential, {"step": lambda o, a, n: -1}, 2 * (rs.Bonus(bonus) + Lifelong()))
    env.reset(seed=1)
    terms = env.step(0)[4]["reward_terms"]
    assert list(terms) == ["potential", "potential_2", "step", "bonus", "term"]
    assert terms["potential"] == terms["potential_2"] and terms["step"] == -1
    assert all(type(value) is float for value in terms.values())


def test_no_terms_pass_the_reward_through():
    assert rewards(rs.shape(Walk()), [1] * 3) == rewards(Walk(), [1] * 3) == [0, 0, 1]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_shaping_twice_keeps_the_innermost_task_reward(mode):
    def inner():
        return rs.shape(rs.shape(Walk(), {"a": lambda o, a, n: 10}), {"a": lambda o, a, n: 1, "b": lambda o, a, n: 2})

    env = rs.shape(SyncVectorEnv([inner] * 2, autoreset_mode=mode), {"c": lambda o, a, n: 100})
    env.reset(seed=0)
    for _ in range(30):
        _, reward, terminated, _, info = env.step([1, 1])
        real = info["_task_reward"]
        if not real.any():
            continue
        assert (info["task_reward"] == terminated)[real].all()
        for name, value in {"a": 11, "b": 2, "c": 100}.items():
            assert (info["reward_terms"][name][real] == value).all()
        assert (reward == (terminated + 113) * real).all()


def test_a_native_vector_env_that_ignores_the_reset_mask():
    env = rs.shape(gym.make_vec("CartPole-v1", 3), rs.Potential(lambda obs: obs[0], 1.0))
    env.reset(seed=0)
    env.step(np.zeros(3, int))
    start, _ = env.reset(options={"reset_mask": np.array([True, False, False])})
    obs, _, _, _, info = env.step(np.zeros(3, int))
    np.testing.assert_allclose(info["reward_terms"]["potential"], obs[:, 0] - start[:, 0], atol=1e-8)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("name", ["Blackjack-v1", "minigrid:MiniGrid-Empty-5x5-v0", "Pendulum-v1"])
def test_vector_and_single_shaping_agree_on_other_spaces(name, mode):
    def value(obs):
        return len(obs["mission"]) * obs["direction"] + int(obs["image"].sum()) if isinstance(obs, dict) else obs[0]

    def terms():
        return rs.Potential(value, GAMMA), lambda obs, action, next_obs: float(value(obs)) * float(np.sum(action))

    def make():
        return gym.make(name, max_episode_steps=4)

    outside = rs.shape(SyncVectorEnv([make] * 2, autoreset_mode=mode), *terms())
    inside = SyncVectorEnv([lambda: rs.shape(make(), *terms())] * 2, autoreset_mode=mode)
    outside.reset(seed=0), inside.reset(seed=0), inside.action_space.seed(0)
    for _ in range(20):
        actions = inside.action_space.sample()
        np.testing.assert_allclose(outside.step(actions)[1], inside.step(actions)[1])


@pytest.mark.parametrize("run", ADAPTERS.values(), ids=ADAPTERS)
def test_hidden_steps_pay_nothing_and_leave_a_constant(run, monkeypatch):
    step = Walk.step

    def hiding(self, action):
        *outcome, info = step(self, action)
        return *outcome, info | {UNSCORED: not any(outcome[2:]) and self.left > 1}

    monkeypatch.setattr(Walk, "step", hiding)
    episodes = run(rs.Potential(phi, GAMMA, time_limit="end"), seed=0, steps=60)
    assert any(episode.bonuses[0] == 0 for episode in episodes)
    for episode in episodes:
        episode.bonuses = list(np.trim_zeros(episode.bonuses, "f"))
    assert_telescopes(episodes, last([phi([position]) for position in range(7)]), "end")


def test_a_paused_env_hides_steps_and_resets():
    env = rs.shape(Walk(), rs.Potential(phi, GAMMA))
    start, _ = env.reset(seed=1)
    env.pause()
    env.reset(seed=3)
    obs, _, _, _, info = env.step(0)
    assert info["reward_terms"] == {"potential": 0}
    env.resume()
    obs, _, _, _, info = env.step(1)
    assert info["reward_terms"] == {"potential": GAMMA * phi(obs) - phi(start)}


@pytest.mark.parametrize("run", ADAPTERS.values(), ids=ADAPTERS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, np.zeros(2), np.zeros(1), None, "1"], ids=repr)
def test_a_bad_potential_raises_and_names_the_term(run, bad):
    with pytest.raises(rs.RewardsmithError, match="'height' returned"):
        run({"height": rs.Potential(lambda obs: bad if obs[0] == 6 else 0, GAMMA)}, seed=0, steps=60)


@pytest.mark.parametrize("run", ADAPTERS.values(), ids=ADAPTERS)
@pytest.mark.parametrize("bad", [lambda obs: obs, lambda obs: 1.0, lambda obs: obs[:, 0] * np.nan])
def test_a_bad_batched_potential_raises_and_names_the_term(run, bad):
    with pytest.raises(rs.RewardsmithError, match="'height' returned"):
        run(rs.Potential(bad, GAMMA, batched=True, name="height"), seed=0, steps=1)


@pytest.mark.parametrize("run", ADAPTERS.values(), ids=ADAPTERS)
def test_a_users_own_term_is_checked_too(run):
    class Column(rs.Term):
        def score(self, batch):
            return batch.next_obs

    with pytest.raises(rs.RewardsmithError, match="'column' returned an array of shape"):
        run(Column(name="column"), seed=0, steps=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rs.shape("CartPole-v1"), "gym.make"),
        (lambda: rs.shape(Walk(), 3), "not a reward term"),
        (lambda: rs.shape(Walk(), Lifelong), "is a class"),
        (lambda: rs.shape(Walk(), phi), "use rs.Potential"),
        (lambda: rs.shape(Walk(), rs.Potential(phi, 0.9), rs.Refund(bonus, 0.99)), "disagree.*gamma"),
        (lambda: rs.shape(Walk(), rs.Potential(phi, 0.9), rs.Refund(bonus, 0.9, delay="end")), "disagree.*time_limit"),
        (lambda: rs.shape(Walk(), {"a": rs.Potential(phi, 0.9), "b": rs.Potential(phi, 0.5)}), "'a' has.*'b' has"),
        (lambda: rs.shape(gym.wrappers.vector.DictInfoToList(SyncVectorEnv([Walk]))).reset(), "DictInfoToList outside"),
        (lambda: rs.shape(Walk(), bonus).step(0), "has not been reset"),
    ],
)
def test_mistakes_name_their_mend(call, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        call()


def test_a_vector_env_that_was_reset_before_shaping_is_refused():
    env = SyncVectorEnv([Walk])
    env.reset()
    with pytest.raises(rs.RewardsmithError, match="has not been reset"):
        rs.shape(env, bonus).step([0])


@pytest.mark.parametrize(
    ("term", "paid"),
    [
        (rs.Potential(lambda obs: 5, GAMMA, time_limit="end"), [-0.5, -0.5, -5]),
        (rs.Potential(lambda obs: 5, GAMMA), [-0.5, -0.5, -0.5]),
        (rs.Refund(lambda *step: 1, GAMMA, delay="end"), [1, 1, -(GAMMA**-2) - GAMMA**-1]),
        (rs.Refund(lambda *step: 1, GAMMA), [1, 1 - 1 / GAMMA, 1 - 1 / GAMMA]),
    ],
)
def test_a_time_limit_outside_the_shaping_is_seen(term, paid):
    spec = gym.envs.registration.EnvSpec("Shaped-v0", lambda: rs.shape(gym.make("CartPole-v1"), term.copy()))
    env = gym.make(spec, max_episode_steps=3)
    for seed in range(2):
        assert np.subtract(rewards(env, (0, 1, 0), seed), 1) == pytest.approx(paid)


def test_a_vector_env_that_hides_final_observations_is_refused():
    env = SyncVectorEnv([Walk])
    env = gym.vector.VectorWrapper(env)
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    env = rs.shape(env, bonus)
    env.reset(seed=0)
    with pytest.raises(rs.RewardsmithError, match="final_obs"):
        for _ in range(9):
            env.step([0])


def test_shaping_loads_no_extra_until_asked():
    code = (
        "import sys, gymnasium as gym, rewardsmith as rs;"
        "rs.shape(gym.make('Taxi-v4'), rs.Potential(float, 0.9)).reset();"
        "rs.sb3;"
        "sys.exit(bool({'torch', 'numba', 'matplotlib', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_reward_may_be_an_array_of_one_number():
    def paying(reward):
        env = rs.shape(gym.wrappers.TransformReward(gym.make("FrozenLake-v1"), lambda _: reward), lambda *step: 0.5)
        env.reset(seed=0)
        return env.step(0)[1]

    assert paying(np.array([2.0])) == 2.5
    for reward in (np.zeros(2), None, np.nan):
        with pytest.raises(rs.RewardsmithError, match="Make every reward a finite number"):
            paying(reward)


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_an_env_that_logs_terms_of_its_own_still_reports_its_reward_as_the_tasks(mode):
    env = SyncVectorEnv([Crane] * 2, autoreset_mode=mode) if mode else Crane()
    env = rs.shape(env, {"extra": lambda obs, action, next_obs: 7})
    env.reset(seed=0)
    for _ in range(100):
        _, reward, _, _, info = env.step([0, 0] if mode else 0)
        assert np.allclose([reward - 7, info["task_reward"], info["reward_terms"]["effort"]], -0.01)
