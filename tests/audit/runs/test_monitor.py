import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rewardsmith as rs
from tests.audit.runs.worlds import Walk, play

pytestmark = pytest.mark.filterwarnings("ignore::rewardsmith.audit.runs.trend.RewardHackingWarning")
WINDOW = 20


def alarm(env, chances, **naming):
    """Play a window of episodes at each chance of stepping closer."""
    monitor = rs.RewardMonitor(WINDOW, **naming)
    play(monitor.watch(env), [chance for chance in chances for _ in range(WINDOW)])
    return monitor.alarm


@pytest.mark.parametrize("naming", [{}, {"task_terms": "arrive"}, {"score": "walked"}, {"success": "obs[0] == 0"}])
def test_trading_the_task_for_a_term(naming):
    with pytest.warns(rs.RewardHackingWarning, match="task return has fallen.*'calm' pays 15 an episode, on 100%"):
        found = alarm(Walk(calm=0.5, slope=5), [0.8, 0], **naming)
    assert (found.kind, found.term, found.task_after, found.length_after) == ("trading", "calm", 0, 30)


def test_farming_by_an_agent_that_never_did_the_task():
    found = alarm(Walk(calm=0.5, starts=(40, 50)), [0.7, 0.4, 0.1, 0.05, 0.05, 0.05, 0.05])
    assert (found.kind, found.term, found.task_before, found.task_after) == ("farming", "calm", 0, 0)


def test_farming_from_the_very_first_episode():
    found = alarm(Walk(calm=0.5), [0] * 8)
    assert (found.kind, found.term) == ("farming", "calm")
    assert "stayed at 15" in str(found)


def test_quitting_names_the_cost_that_is_escaped():
    def quits(chance):
        return lambda obs, rng: 2 * int(rng.random() < chance)

    found = alarm(Walk(cost=1), [quits(chance) for chance in (0.05, 0.5, 0.9, 0.9, 0.9, 0.9)])
    assert (found.kind, found.term) == ("quitting", "fuel")


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("chances", [[0.1, 0.3, 0.6, 0.9, 0.9], [0.9, 0.5, 0.2, 0, 0], [0.1] * 8])
def test_a_correct_potential_raises_no_alarm(offset, chances):
    assert alarm(Walk(prize=1, slope=3, offset=offset, starts=(3, 30)), chances) is None


def test_a_curriculum_that_moves_the_starts_raises_no_alarm():
    monitor = rs.RewardMonitor(WINDOW)
    env = monitor.watch(Walk(prize=1, slope=3))
    for nearest in (2, 10, 20, 30, 40, 40, 40):
        env.unwrapped.starts = nearest, nearest + 5
        play(env, [0.7] * WINDOW, seed=nearest)
    assert monitor.figures()["task_return"] == 0
    assert monitor.alarm is None


def test_learning_the_task_beside_a_stream_raises_no_alarm():
    assert alarm(Walk(prize=100, calm=0.1), [0.05, 0.1, 0.2, 0.4, 0.8, 0.9, 0.9]) is None


@settings(max_examples=12)
@given(envs=st.integers(1, 4), seed=st.integers(0, 99), kind=st.sampled_from(["success", "score", "task_terms"]))
def test_figures_from_arrays_are_those_of_a_plain_loop(envs, seed, kind):
    rng, monitor = np.random.default_rng(seed), rs.RewardMonitor(3, **{kind: "a" if kind == "task_terms" else kind})
    under_way, finished = [[] for _ in range(envs)], []
    for tick in range(40):
        (a, b, score), flag = rng.normal(size=(3, envs)), rng.random(envs) < 0.2
        ended = (rng.random(envs) < 0.2) | (tick % 10 == 9)
        monitor.step(0.02 * (a + b), ended, ended & False, {"rew_a": a, "rew_b": b, "success": flag, "score": score})
        for env in range(envs):
            under_way[env].append((0.02 * a[env], 0.02 * b[env], flag[env], score[env]))
            if ended[env]:
                finished.append(np.array(under_way[env]).T)
                under_way[env] = []
    tasks = {
        "success": lambda episode: episode[2].any(),
        "score": lambda episode: episode[3, -1] - episode[3, 0] * (episode.shape[1] > 1),
        "task_terms": lambda episode: episode[0].sum(),
    }
    figures = monitor.figures()
    assert figures["task_return"] == pytest.approx(np.mean([tasks[kind](episode) for episode in finished[-3:]]))
    assert figures["terms/b"] == pytest.approx(np.mean([episode[1].sum() for episode in finished[-3:]]))


def test_a_task_that_is_not_logged_is_refused():
    with pytest.raises(rs.RewardsmithError, match="Nothing says what the task is"):
        play(rs.RewardMonitor().watch(gym.make("CartPole-v1")), [1])
    with pytest.raises(rs.RewardsmithError, match=r"no term 'arive'.*arrive, calm"):
        alarm(Walk(), [1], task_terms="arive")
    with pytest.raises(rs.RewardsmithError, match="no term 'clam'"):
        alarm(Walk(), [1], task_terms="clam")
    with pytest.raises(rs.RewardsmithError, match="no key 'is_success'"):
        rs.RewardMonitor(success="is_success").step(1.0, True, False, {"success": True})
    with pytest.warns(UserWarning, match="no key 'won'"):
        alarm(Walk(), [1] * 6, success="won")


@pytest.mark.parametrize(("added", "task_return"), [("bonus", 3), ("fix", 1)])
def test_the_reward_inside_shaping_is_the_task_unless_it_needed_a_fix(added, task_return):
    monitor = rs.RewardMonitor()
    monitor.step(5.0, True, False, {"task_reward": 3.0, "reward_terms": {"own": 3.0, added: 2.0}, "is_success": True})
    assert monitor.figures()["task_return"] == task_return
