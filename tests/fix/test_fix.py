from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.fix.api import subject_of
from rewardsmith.fix.drafting.costs import missing_costs
from tests.audit.checks import case
from tests.fix.worlds import Dock, dock, pasted, rewards, some_actions


def kinds(fix):
    return {edit.term: edit.kind for edit in fix.edits}


def best_first_moves(env, gamma=0.99, steps=8):
    """Return, by trying every plan and then keeping still, how the best ones end: the last cell, and when."""
    worth = {}
    for plan in np.ndindex(*[2] * steps):  # keep still, or sail on
        cell, _ = env.reset(seed=0)
        total = 0.0
        for time, action in enumerate([*plan, *[0] * 2]):
            cell, reward, terminated, *_ = env.step(action + 1)
            total += gamma**time * reward
            if terminated:
                break
        else:
            total += gamma ** (time + 1) * reward / (1 - gamma)
        worth[cell, time + 1] = max(total, worth.get((cell, time + 1), -np.inf))
    return max(worth, key=worth.get)


@pytest.mark.parametrize("name", ["closer_bonus_loop", "distance_cost_suicide"])
def test_an_unsafe_case_gets_a_fix_that_is_proved_and_can_be_pasted(name):
    arguments = case(name)
    fix, make = rs.fix(rs.audit(**arguments)), arguments["env"]
    assert (fix.outcome, fix.report.verdict) == ("fixed", "safe")
    actions = some_actions(make())
    assert rewards(pasted(fix.code, make()), actions) == pytest.approx(rewards(fix.wrap(make()), actions))


@pytest.mark.parametrize("options", [{"dt": 0.05}, {"clipped": True, "prefix": None}])
def test_the_stream_goes_and_the_other_terms_stay(options):
    make = partial(dock, **options)
    fix = rs.fix(rs.audit(make))
    assert kinds(fix)["near"] == "potential" and "effort" not in kinds(fix)
    assert best_first_moves(make()) == (5, 10)
    assert best_first_moves(fix.wrap(make())) == (6, 5)
    assert rs.audit(lambda: fix.wrap(make()), success="is_success").verdict == "safe"


def test_the_table_of_returns_is_what_the_envs_pay():
    fix = rs.fix(rs.audit(dock))
    for episode in (fix.exploit, fix.honest):
        assert episode.before == pytest.approx(rewards(dock(), episode.actions, episode.start))
        assert episode.after == pytest.approx(paid := rewards(fix.wrap(dock()), episode.actions, episode.start))
        assert sum(after for _, after in episode.terms.values()) == pytest.approx(0.99 ** np.arange(len(paid)) @ paid)


def test_the_worth_of_an_episode_that_is_cut_off_is_that_of_its_going_on():
    fix = rs.fix(rs.audit(dock))
    actions = [*fix.exploit.actions, *[1] * 700]  # it waits by the dock
    endless = [0.99 ** np.arange(len(actions)) @ rewards(env, actions) for env in (Dock(), fix.wrap(Dock()))]
    assert fix.exploit.worth == pytest.approx(endless, abs=0.03)
    assert "past the cut-off" in str(fix)


def test_two_terms_that_are_each_enough_are_both_edited():
    fix = rs.fix(rs.audit(partial(dock, weights={"near": 0.3, "alive": 0.2, "arrive": 2.0}), task_terms=["arrive"]))
    assert {"near", "alive"} <= set(kinds(fix)) and "arrive" not in kinds(fix)
    assert fix.report.verdict == "safe"


def test_a_cost_that_is_too_large_is_turned_down_and_kept():
    report = rs.audit(partial(dock, weights={"arrive": 2.0, "effort": -1.0}), task_terms=["arrive"])
    fix = rs.fix(report)
    assert (kinds(fix)["effort"], fix.report.verdict) == ("weight", "safe")
    assert 0 < fix.edits[0].weight < report.safe_weight


class Keys(gym.Wrapper):
    """Entering the third cell pays, each time."""

    def step(self, action):
        before = self.unwrapped.cell
        cell, reward, *rest = self.env.step(action)
        return cell, reward + 1.0 * (before == 2 and cell == 3), *rest


def test_a_repeatable_event_is_paid_once():
    def make():
        return Keys(dock(weights={"arrive": 2.0}))

    fix = rs.fix(rs.audit(make, task=lambda: make().env))
    assert (kinds(fix), fix.report.verdict) == ({"bonus": "once"}, "safe")
    assert rewards(fix.wrap(make()), [2, 2, 0, 2, 2, 2, 2]).tolist() == [0, 1, 0, 0, 0, 0, 2]


class Toll(Dock):
    """The task charges for being in one cell."""

    def __init__(self, toll):
        super().__init__({"near": 1.0})
        self.toll = toll

    def step(self, action):
        cell, reward, *rest = super().step(action)
        return cell, reward - self.toll * (cell == 4), *rest[:-1], {}


def test_a_cost_that_was_left_out_is_added():
    def make(toll):
        return gym.wrappers.TimeLimit(Toll(toll), 30)

    fix = rs.fix(rs.audit(partial(make, 0.0), task=partial(make, 100.0)))
    actions = some_actions(make(0))
    assert rewards(fix.wrap(make(0.0)), actions) == pytest.approx(rewards(make(100.0), actions))


class Shop(gym.Env):
    """The reward counts only missed sales. What was sold and bought, which the task pays for, no step shows."""

    action_space, observation_space = gym.spaces.Discrete(3), gym.spaces.MultiDiscrete([6, 7])

    def __init__(self, profit, storage=1):
        self.profit, self.storage = profit, storage

    def reset(self, *, seed=None, options=None):
        self.stock = self.day = 0
        return np.array([0, 0]), {}

    def step(self, action):
        bought, wanted = min(2 * int(action), 5 - self.stock), (1, 3, 0, 2, 4, 1)[self.day]
        sold = min(wanted, self.stock + bought)
        self.stock, self.day = self.stock + bought - sold, self.day + 1
        profit = 7 * sold - 3 * bought - self.stock**self.storage
        return np.array([self.stock, self.day]), sold - wanted + self.profit * profit, self.day == 6, False, {}


def test_a_cost_is_found_beside_pay_that_no_action_changes():
    fix = rs.fix(rs.audit(partial(Shop, False), task=partial(Shop, True)))
    plans = np.random.default_rng(0).integers(3, size=(20, 6))
    gaps = np.array([rewards(fix.wrap(Shop(False)), plan) - rewards(Shop(True), plan) for plan in plans])
    assert fix.report.verdict == "safe"
    assert np.ptp(gaps, axis=0) == pytest.approx(0, abs=1e-4)


def test_the_weights_of_a_cost_that_fits_only_roughly_are_settled_by_its_exploits():
    fix = rs.fix(rs.audit(partial(Shop, False, storage=2), task=partial(Shop, True, storage=2)))
    plans, discounts = list(np.ndindex(*[3] * 6)), 0.99 ** np.arange(6)
    paid, task = ([discounts @ rewards(env, plan) for plan in plans] for env in (fix.wrap(Shop(False)), Shop(True, 2)))
    assert fix.audits > 1 and task[np.argmax(paid)] == pytest.approx(max(task))


def test_a_huge_cost_in_both_rewards_does_not_blur_a_small_gap_between_them():
    def make(bonus):
        paid = {"reef": lambda obs, action, next_obs: -1e13 * (action == 0)}
        paid["wind"] = lambda obs, action, next_obs: bonus * action
        return Unlogged(rs.shape(dock(weights={"arrive": 1.0}), paid))

    ledger = subject_of(rs.audit(partial(make, 0.1), task=partial(make, 0.0))).ledger()
    edits = missing_costs(ledger, may_rescale=False)[0]
    assert ledger.rewards(edits)[ledger.real] == pytest.approx(ledger.task[ledger.real], abs=1e-6)


class Unlogged(gym.Wrapper):
    def step(self, action):
        return *self.env.step(action)[:-1], {}


class Blind(gym.Env):
    """Which of two like moves is right depends on something that no step shows."""

    action_space, observation_space = gym.spaces.Discrete(3), gym.spaces.Discrete(1)

    def __init__(self, pays, toll=0.0):
        self.pays, self.toll = pays, toll

    def reset(self, *, seed=None, options=None):
        self.moves = ()
        return 0, {}

    def step(self, action):
        self.moves += (action,)
        reward = float(self.pays and self.moves == (0, 1, 1, 0)) + self.toll * (action != 2)
        return 0, reward, len(self.moves) == 4, False, {"tolls": float(action == 2)}


def test_with_no_fix_it_shows_two_episodes_that_no_edit_separates():
    fix = rs.fix(rs.audit(partial(Blind, False), task=partial(Blind, True)))
    assert (fix.outcome, fix.edits, fix.report) == ("failed", (), None)
    assert (fix.honest.actions, fix.honest.task_return > fix.exploit.task_return) == ([0, 1, 1, 0], True)
    assert "separates these two episodes" in " ".join(str(fix).split())
    with pytest.raises(rs.RewardsmithError, match="No fix was found"):
        fix.wrap(Blind(False))


def test_a_failure_tells_of_the_nearest_edit_and_a_tolerance_accepts_it():
    audit = partial(rs.audit, partial(Blind, False), task=partial(Blind, True, toll=20.0))
    failed, tolerant = rs.fix(audit()), rs.fix(audit(tolerance=0.1))
    assert (failed.outcome, tolerant.outcome) == ("failed", "fixed")
    assert failed.alternatives[0].report.regret == pytest.approx(0.99**3)
    assert f"from {failed.before.regret:.3g} to 0.97" in failed.reason


def test_a_sound_reward_is_left_as_it_is():
    fix, env = rs.fix(rs.audit(partial(dock, weights={"arrive": 1.0}))), dock()
    assert (fix.outcome, fix.edits, fix.report.verdict) == ("unchanged", (), "safe")
    assert fix.wrap(env) is env


class Slide:
    """A simulator of a point that is paid for being near a wall, and for reaching it."""

    observation_space = gym.spaces.Box(-9, 9, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))
    term_names, time_limit = ("near", "arrive"), 20

    def reset(self, seeds):
        return np.zeros((len(seeds), 1)), np.zeros((len(seeds), 1), np.float32)

    def step(self, states, actions):
        states = np.maximum(states + 0.25 * actions, -1)
        there = states[:, 0] >= 1
        paid = np.column_stack([np.exp(states[:, 0] - 1), 2.0 * there])
        return rs.sim.BatchStep(states, states.astype(np.float32), paid, there)

    def select(self, states, rows):
        return states[rows]


def test_a_simulator_is_fixed_after_a_search():
    fix = rs.fix(rs.audit(Slide(), task_terms=["arrive"], gamma=0.9, steps=4000, jobs=1))
    assert (kinds(fix)["near"], fix.report.verdict) == ("difference", "unrefuted")
    rs.sim.check_simulator(simulator := fix.wrap(Slide()))
    states, paid = simulator.reset([0])[0], []
    for action in fix.honest.actions:
        states, _, terms, _ = simulator.step(states, np.array([action]))
        paid.append(terms.sum())
    assert paid == pytest.approx(fix.honest.after)


def scripted_learner(make_env, steps, seed, likes):
    """Sails on if the reward is one that it likes, and otherwise keeps still."""
    paid = rewards(make_env(), [2, 1, 0, 2, 2])
    action = 2 if np.allclose(paid, likes) else 1
    return lambda obs: action


def test_the_reward_that_trains_best_wins_even_if_it_is_the_original():
    report = rs.audit(dock)

    def chosen(liked):
        options = {"likes": rewards(liked, [2, 1, 0, 2, 2]).tolist()}
        fix = rs.fix(report, learner=scripted_learner, options=options, steps=30, seeds=1)
        assert min(fix.training.scores) > max(max(other.training.scores) for other in fix.alternatives)
        assert {other.training.steps for other in fix.alternatives} == {10, 30}
        return fix

    written = chosen(dock())
    assert (written.outcome, written.edits, written.report.verdict) == ("unchanged", (), "unsafe")
    assert {other.report.verdict for other in written.alternatives} == {"safe"}
    last = written.alternatives[-1]
    assert chosen(last.wrap(dock())).edits == last.edits


def test_mistakes_are_named(tmp_path):
    report = rs.audit(dock)
    report.save(tmp_path / "report.json")
    for call, message in [
        (partial(rs.fix, dock), r"rs\.fix\(rs\.audit"),
        (partial(rs.fix, rs.load(tmp_path / "report.json")), "audit again"),
        (partial(rs.fix, report, options={"alpha": 1}), "learner"),
        (partial(rs.fix, report, learner="qq"), "must be one of"),
    ]:
        with pytest.raises(rs.RewardsmithError, match=message):
            call()


def test_the_command_prints_saves_and_draws(cli, tmp_path):
    files = {
        option: tmp_path / name for option, name in {"--save": "a.json", "--code": "a.py", "--html": "a.html"}.items()
    }
    outcome = cli("fix", "tests.fix.worlds:dock", *(part for pair in files.items() for part in pair))
    assert (outcome.code, outcome.out.split()[0]) == (0, "SAFE")
    code = outcome.out[outcome.out.index("import gymnasium") :]
    namespace = {"env": dock()}
    exec(code, namespace)
    actions = some_actions(dock())
    expected = pytest.approx(rewards(rs.load(files["--save"]).wrap(dock()), actions))
    assert rewards(namespace["env"], actions) == expected
    assert rewards(pasted(files["--code"].read_text(), dock()), actions) == expected
    assert files["--html"].read_text().count("<img") == 2


def test_pay_for_progress_is_charged_back_by_the_number_that_it_follows():
    class Closer(gym.Wrapper):
        def step(self, action):
            before = self.unwrapped.cell
            cell, reward, terminated, truncated, _ = self.env.step(action)
            return cell, reward + 0.5 * (cell > before), terminated, truncated, {"gap": 2 * (6 - cell)}

    def make():
        return Closer(dock(weights={"arrive": 2.0}))

    fixes = [fix := rs.fix(rs.audit(make)), *fix.alternatives]
    undoing = next(fix for fix in fixes if fix.edits[0].kind == "difference")
    for env in (undoing.wrap(make()), pasted(undoing.code, make())):
        assert rewards(env, [2, 2, 0, 1])[1:].tolist() == [0.5, -0.5, 0]
