import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import ARS, QRDQN, TQC, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import rewardsmith as rs
from tests.audit.runs.worlds import Walk

GAMMA = 0.9


class Corridor(gym.Env):
    """Six cells and no reward, so that whatever a learner finds came through the shaping."""

    observation_space = gym.spaces.Discrete(6)
    action_space = gym.spaces.Discrete(2)
    prize = 0.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = 0, 0
        return 0, {}

    def step(self, action):
        self.cell, self.steps = max(0, self.cell + 2 * int(action) - 1), self.steps + 1
        return self.cell, self.prize * (self.cell == 5), self.cell == 5, self.steps == 20, {}


class Goal(Corridor):
    """The corridor with a prize at its end."""

    prize = 1.0


def small():
    return {"gamma": GAMMA, "seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [16]}}


def potential(gamma=GAMMA, **options):
    return rs.Potential(lambda cell: GAMMA ** (4 - cell), gamma, **options)


def ppo(env):
    return PPO("MlpPolicy", env, n_steps=32, batch_size=32, n_epochs=4, learning_rate=0.02, **small())


def dqn(env, policy="MlpPolicy", **options):
    return DQN(policy, env, buffer_size=2000, learning_rate=0.01, target_update_interval=50, **small(), **options)


def policy(model):
    return model.predict(np.arange(5), deterministic=True)[0].tolist()


@pytest.mark.parametrize("learner", [ppo, dqn])
@pytest.mark.parametrize("inside", [False, True])
def test_learners_solve_a_task_through_a_potential(learner, inside):
    env = rs.shape(Goal(), potential()) if inside else rs.shape(make_vec_env(Goal, 2), potential())
    model = learner(env).learn(800)
    assert policy(model) == [1] * 5
    # A shaped step of the best policy pays nothing, since this potential is the task's value.
    if learner is dqn:
        buffer = model.replay_buffer
        rewards, actions = buffer.rewards[: buffer.pos], buffer.actions[: buffer.pos, :, 0]
        assert np.abs(rewards[actions == 1]).max() < 1e-6 and rewards[actions == 0].max() < 0


@pytest.mark.parametrize("learner", [ppo, dqn])
@pytest.mark.parametrize("wanted", [0, 1])
def test_learners_follow_a_bonus(learner, wanted):
    env = rs.shape(make_vec_env(Corridor, 2), lambda obs, action, next_obs: -float(action != wanted))
    assert policy(learner(env).learn(400))[0] == wanted


@pytest.mark.parametrize(
    "make",
    [
        lambda term: rs.shape(Goal(), term),
        lambda term: rs.shape(rs.shape(Goal(), term)),
        lambda term: rs.shape(make_vec_env(Goal, 2), term),
        lambda term: VecNormalize(rs.shape(make_vec_env(Goal, 2), 2 * term), norm_obs=False),
    ],
)
def test_another_gamma_is_refused_without_a_callback(make):
    with pytest.raises(rs.RewardsmithError, match=r"'potential' assumes gamma=0.99, but PPO has gamma=0.9\b"):
        ppo(make(potential(0.99))).learn(1)


def test_terms_inside_worker_processes_are_checked_and_the_env_stays_usable(tmp_path):
    env = SubprocVecEnv([lambda: rs.shape(Goal(), potential(0.99))] * 2, start_method="fork")
    try:
        model = ppo(env)
        for _ in range(2):
            with pytest.raises(rs.RewardsmithError, match="same gamma"):
                model.learn(1, reset_num_timesteps=False)
        model.gamma = model.rollout_buffer.gamma = 0.99
        assert model.learn(1).num_timesteps == 64
        model.save(tmp_path / "model")
    finally:
        env.close()


def test_the_learners_of_sb3_contrib_are_checked_too():
    with pytest.raises(rs.RewardsmithError, match="same gamma"):
        MaskablePPO("MlpPolicy", rs.shape(Goal(), potential(0.5))).learn(1, use_masking=False)
    with pytest.raises(rs.RewardsmithError, match="ARS has gamma=1"):
        ARS("LinearPolicy", rs.shape(Goal(), potential())).learn(1)
    assert ARS("LinearPolicy", rs.shape(Goal(), potential(1.0, time_limit="end"))).learn(1).num_timesteps


@pytest.mark.parametrize("stacked_first", [False, True])
def test_dqn_stores_the_shaped_reward_of_stacked_and_normalised_dicts(stacked_first):
    def phi(obs):
        return obs["cell"][..., -1] ** 2  # the newest frame

    def make():
        space = gym.spaces.Dict(cell=gym.spaces.Box(0, 5, (1,)))
        return gym.wrappers.TransformObservation(Goal(), lambda cell: {"cell": np.float32([cell])}, space)

    env, term = make_vec_env(make, 2), rs.Potential(phi, GAMMA, batched=True)
    env = rs.shape(VecFrameStack(env, 3), term) if stacked_first else VecFrameStack(rs.shape(env, term), 3)
    buffer = dqn(VecNormalize(env), "MultiInputPolicy", learning_starts=999).learn(400).replay_buffer
    won = (buffer.dones > buffer.timeouts)[:200]
    expected = np.where(won, 1, GAMMA * phi(buffer.next_observations)[:200]) - phi(buffer.observations)[:200]
    assert won.any() and buffer.timeouts.any()
    np.testing.assert_allclose(buffer.rewards[:200], expected, atol=1e-4)


def test_another_time_limit_mode_is_refused():
    with pytest.raises(rs.RewardsmithError, match="Give it time_limit='bootstrap'"):
        ppo(rs.shape(Goal(), potential(time_limit="end"))).learn(1)
    ending = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
    with pytest.raises(rs.RewardsmithError, match="Give it time_limit='end'"):
        dqn(rs.shape(Goal(), potential()), **ending).learn(1)
    assert dqn(rs.shape(Goal(), potential(time_limit="end")), **ending).learn(4).num_timesteps == 4


def test_shaping_outside_vec_normalize_is_refused_off_policy_only():
    def env():
        return rs.shape(VecNormalize(make_vec_env(Goal), norm_obs=False), potential())

    with pytest.raises(rs.RewardsmithError, match=r"VecNormalize\(rs.shape"):
        dqn(env()).learn(1)
    assert ppo(env()).learn(1).num_timesteps == 32


def test_a_critic_and_the_monitor_are_refused_outside_vec_normalize():
    term = rs.Potential(lambda obs: 0, GAMMA)
    model = ppo(rs.shape(VecNormalize(make_vec_env("CartPole-v1")), term))
    with pytest.raises(rs.RewardsmithError, match="returns would drift"):
        model.learn(1, rs.sb3.ShapingMonitor())
    term.phi = rs.sb3.Critic(model)
    with pytest.raises(rs.RewardsmithError, match="takes raw observations"):
        model.learn(1)


@pytest.mark.parametrize("inside", [False, True])
def test_her_is_refused(inside):
    env = BitFlippingEnv(4) if inside else make_vec_env(lambda: BitFlippingEnv(4))
    env = rs.shape(env, rs.Potential(rs.terms.GoalDistance(), GAMMA))
    with pytest.raises(rs.RewardsmithError, match="HerReplayBuffer"):
        dqn(env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rs.free_play(BitFlippingEnv(4), 2),
        lambda: rs.free_play(make_vec_env(lambda: BitFlippingEnv(4)), 2, from_start=True),
        lambda: SubprocVecEnv([lambda: rs.free_play(BitFlippingEnv(4), 2)], start_method="fork"),
        lambda: rs.free_play(SubprocVecEnv([lambda: BitFlippingEnv(4)], start_method="fork"), 2),
    ],
)
def test_her_is_refused_under_free_play(make):
    env = make()
    with pytest.raises(rs.RewardsmithError, match="pay for the steps of free play"):
        dqn(env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(1)
    assert dqn(env, "MultiInputPolicy").learn(4).num_timesteps == 4
    env.close()


def test_a_buffer_that_discounts_by_its_own_gamma_is_refused():
    def shaped():
        return rs.shape(Corridor(), rs.Potential(lambda obs: obs, GAMMA))

    def n_step(**options):
        return dqn(shaped(), replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs=options)

    with pytest.raises(rs.RewardsmithError, match=r"NStepReplayBuffer has gamma=0\.99"):
        n_step().learn(1)
    assert n_step(gamma=GAMMA).learn(4).num_timesteps == dqn(shaped(), n_steps=3).learn(4).num_timesteps == 4
    model = PPO("MlpPolicy", shaped(), gamma=0.5)
    model.gamma = GAMMA
    with pytest.raises(rs.RewardsmithError, match=r"RolloutBuffer has gamma=0\.5"):
        model.learn(1)


STACKS = [
    lambda term: rs.shape(Goal(), term),
    lambda term: rs.shape(rs.shape(Goal(), 2 * term)),
    lambda term: rs.shape(make_vec_env(Goal, 2), term),
    lambda term: SubprocVecEnv([lambda: rs.shape(Goal(), term)], start_method="fork"),
]


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("kind", [potential, lambda **options: rs.terms.Subgoals([3], GAMMA, **options)])
def test_a_schedule_is_refused_with_a_replay_buffer_once_it_moves(stack, kind):
    env = stack(kind(weight=lambda step: 1.0 if step < 40 else 0.5))
    model = dqn(env).learn(24)
    with pytest.raises(rs.RewardsmithError, match="replay buffer of DQN keeps the rewards"):
        model.learn(40, reset_num_timesteps=False)
    assert ppo(env).learn(1).num_timesteps
    env.close()


@pytest.mark.parametrize("stack", STACKS[:3])
def test_a_potential_that_learns_in_place_is_refused_with_a_replay_buffer(stack):
    values = np.zeros(6)

    def learn(*_):
        values[:] += 0.1
        return True

    with pytest.raises(rs.RewardsmithError, match="'potential' has changed"):
        dqn(stack(rs.Potential(lambda cell: values[cell], GAMMA))).learn(20, learn)


def test_a_new_potential_needs_an_empty_buffer_and_the_checks_stay_out_of_files(tmp_path):
    term = potential()
    model = dqn(rs.shape(Goal(), term)).learn(8)
    term.phi = float
    with pytest.raises(rs.RewardsmithError, match=r"replay_buffer\.reset"):
        model.learn(8)
    model.replay_buffer.reset()
    model.learn(8).save(tmp_path / "model")
    assert not {"_init_callback", "_excluded_save_params"} & vars(DQN.load(tmp_path / "model")).keys()


@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: rs.free_play(env, 3), lambda env: DummyVecEnv([lambda: env])]
)
def test_a_fixed_potential_that_reads_the_env_is_not_taken_for_a_changing_one(wrap):
    env = Goal()
    assert dqn(wrap(rs.shape(env, rs.Potential(lambda obs: env.steps, GAMMA)))).learn(60).num_timesteps == 60


class RareCell(Corridor):
    """Shows 1 on one step of its life, and otherwise 0."""

    observation_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, when):
        self.when, self.age = when, 0

    def step(self, action):
        self.age += 1
        return np.float32([self.age == self.when]), 0.001 * (self.age % 3), False, self.age % 20 == 0, {}


def normalized(when, **options):
    env = rs.shape(make_vec_env(lambda: RareCell(when), 8), rs.Potential(np.sum, GAMMA))
    return VecNormalize(env, norm_obs=False, gamma=GAMMA, **options)


@pytest.mark.parametrize(
    "learner",
    [
        lambda env: PPO("MlpPolicy", env, n_steps=160, batch_size=1280, n_epochs=1, **small()),
        lambda env: dqn(env, learning_starts=9999),
    ],
)
def test_a_bonus_that_a_settled_normaliser_clips_is_refused(learner):
    with pytest.raises(rs.RewardsmithError, match=r"clips a shaped reward of size 0\.9.*clip_reward=np\.inf"):
        learner(normalized(when=150)).learn(1280)
    for harmless in normalized(when=150, clip_reward=np.inf), normalized(when=150, norm_reward=False):
        assert learner(harmless).learn(1280).num_timesteps == 1280


def test_a_bonus_from_before_the_normaliser_settled_counts_only_if_it_is_replayed():
    model = PPO("MlpPolicy", normalized(when=2), n_steps=160, batch_size=1280, n_epochs=1, **small())
    assert model.learn(1).num_timesteps == 1280
    with pytest.raises(rs.RewardsmithError, match="clips a shaped reward"):
        dqn(normalized(when=2), learning_starts=9999).learn(1280)


def test_evaluation_through_a_matching_stack_reports_the_task():
    def stack(*terms):
        return VecNormalize(rs.shape(make_vec_env(Corridor), *terms), norm_obs=False)

    evaluation = EvalCallback(stack(), n_eval_episodes=1, eval_freq=16, verbose=0)
    ppo(stack(lambda obs, action, next_obs: 1)).learn(32, evaluation)
    assert evaluation.last_mean_reward == 0


def test_the_alarm_sounds_when_ppo_farms_a_bonus():
    monitor = rs.sb3.ShapingMonitor(stop=True)
    env = rs.shape(make_vec_env(Goal, 16), {"alive": lambda obs, action, next_obs: 1})
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=256, learning_rate=0.02, **small())
    with pytest.warns(rs.sb3.RewardHackingWarning, match="task return has fallen"):
        model.learn(20_000, monitor)
    assert model.num_timesteps == monitor.alarm.step < 20_000
    logged = model.logger.name_to_value
    assert logged["shaping/alarm"] == 1
    assert logged["shaping/task_return"] == pytest.approx(monitor.alarm.task_after)
    assert logged["shaping/shaped_return"] == pytest.approx(monitor.alarm.shaped_after)
    assert logged["shaping/terms/alive"] == pytest.approx(monitor.alarm.shaped_after - monitor.alarm.task_after)


def alarm_after(term, episodes):
    """Feed the monitor one-step episodes, each a task reward and a bonus."""
    model, monitor = ppo(rs.shape(Goal(), {"term": term})), rs.sb3.ShapingMonitor()
    model.learn(0, monitor)
    for task, bonus in episodes:
        monitor.update_locals({"infos": [{"task_reward": task, "reward_terms": {"term": bonus}}], "dones": [True]})
        monitor.on_step()
    return monitor.alarm


def test_no_alarm_from_noise_from_a_collapse_or_from_a_safe_term():
    bonus = rs.Bonus(lambda obs, action, next_obs: 0)
    wins = np.random.default_rng(0).random(2000) < 0.3
    trade = [(1.0, 0.0)] * 50 + [(0.0, 5.0)] * 50
    assert alarm_after(bonus, [(float(won), 5.0 * (not won)) for won in wins]) is None
    assert alarm_after(bonus, [(1.0, 1.0)] * 50 + [(0.0, 1.0)] * 50) is None
    assert alarm_after(potential(), trade) is None
    with pytest.warns(rs.sb3.RewardHackingWarning):
        assert alarm_after(bonus, trade).shaped_after == 5


def test_the_monitor_needs_a_task():
    with pytest.raises(rs.RewardsmithError, match="Nothing says what the task is"):
        ppo(Goal()).learn(1, rs.sb3.ShapingMonitor())


@pytest.mark.parametrize("learner", [ppo, dqn])
@pytest.mark.parametrize(
    ("added", "naming", "task"),
    [({}, {}, 0), ({}, {"success": lambda obs, info: obs[0] > 30}, 1), ({"extra": lambda *step: 1}, {}, -1)],
)
def test_the_monitor_reads_an_envs_own_terms_inside_vec_normalize(learner, added, naming, task):
    env = make_vec_env(lambda: Walk(cost=1, starts=(40, 50), limit=1), 2)
    model = learner(VecNormalize(rs.shape(env, added) if added else env, gamma=GAMMA))
    logged = model.learn(16, rs.sb3.ShapingMonitor(**naming), log_interval=None).logger.name_to_value
    assert logged["shaping/terms/fuel"] == -1
    assert logged["shaping/task_return"] == pytest.approx(task)
    assert logged["shaping/shaped_return"] == pytest.approx(len(added) - 1)


def test_a_trained_critic_gives_the_tasks_values_and_shapes_another_env():
    model = dqn(Goal(), exploration_final_eps=0.5, train_freq=2).learn(1500)
    critic = rs.sb3.Critic(model)
    np.testing.assert_allclose(critic(np.arange(5)), GAMMA ** np.arange(4, -1, -1), atol=0.05)
    env = rs.shape(Goal(), rs.Potential(critic, GAMMA))
    env.reset()
    assert abs(env.step(1)[1]) < 0.05 and env.step(0)[1] < -0.08


def test_a_critic_undoes_normalisation():
    env = VecNormalize(make_vec_env("CartPole-v1"))
    model = ppo(env).learn(32)
    normal = env.reset()
    expected = model.policy.predict_values(torch.as_tensor(normal)).item() * np.sqrt(env.ret_rms.var)
    assert rs.sb3.Critic(model)(env.get_original_obs()) == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize("algorithm", [SAC, TD3, TQC, QRDQN])
def test_a_critic_follows_its_model_and_is_refused_in_that_models_replay_buffer(algorithm):
    term = rs.Potential(lambda obs: 0, GAMMA)
    env = rs.shape(make_vec_env("CartPole-v1" if algorithm is QRDQN else "Pendulum-v1", 2), term)
    model = algorithm("MlpPolicy", env, buffer_size=100, learning_starts=4, batch_size=4, **small())
    term.phi = rs.sb3.Critic(model)
    obs = env.reset()
    before = term.phi(obs)
    with pytest.raises(rs.RewardsmithError, match="has changed"):
        model.learn(16)
    assert before.shape == (2,) and (term.phi(obs) != before).all()


def test_a_potential_may_return_tensors_that_track_gradients():
    slope = torch.ones((), requires_grad=True)
    env = rs.shape(Goal(), rs.Potential(lambda cell: slope * cell, GAMMA))
    env.reset()
    assert env.step(1)[1] == GAMMA


def test_a_recurrent_critic_is_refused():
    with pytest.raises(rs.RewardsmithError, match="not recurrent"):
        rs.sb3.Critic(RecurrentPPO("MlpLstmPolicy", Goal()))


def bare_cart_pole():
    return gym.make("CartPole-v1").unwrapped


@pytest.mark.parametrize("kind", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: rs.free_play(env, 3)])
def test_set_attr_still_reaches_the_envs(kind, wrap):
    envs = kind([bare_cart_pole]), rs.shape(wrap(kind([bare_cart_pole])), rs.Counts())
    for env in envs:
        env.seed(0)
        env.reset()
        env.set_attr("force_mag", 1000.0)
    plain, shaped = (env.step(np.array([1]))[0] for env in envs)
    for env in envs:
        env.close()
    assert plain[0, 1] > 10 and (shaped == plain).all()


@pytest.mark.parametrize("duplicate", [lambda env: env, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_each_envs_monitor_is_still_within_reach(duplicate):
    env = duplicate(rs.shape(make_vec_env("CartPole-v1"), rs.Counts()))
    env.reset()
    env.step(np.array([1]))
    assert env.envs[0].get_total_steps() == 1
