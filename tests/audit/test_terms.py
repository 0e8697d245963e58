"""Reading the user's own terms, and naming the task by terms or by a score."""

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from rewardsmith.audit.diagnose.activity import activity
from rewardsmith.audit.targets import EnvTarget
from rewardsmith.audit.task.resolve import resolve_task
from rewardsmith.gymtools.episode import replay
from tests.audit.checks import assert_replays, codes
from tests.audit.corridors import BACK, FORWARD, WAIT, Corridor

FORMS = {
    "reward_terms": lambda terms: {"reward_terms": terms},
    "reward_components": lambda terms: {"reward_components": terms},
    "rewards": lambda terms: {"rewards": terms},
    "reward_": lambda terms: {f"reward_{name}": value for name, value in terms.items()},
    "reward/": lambda terms: {f"reward/{name}": np.float32(value) for name, value in terms.items()},
    "rew_": lambda terms: {f"rew_{name}": np.array([value]) for name, value in terms.items()},
    "part.": lambda terms: {f"part.{name}": value for name, value in terms.items()},
    "bare": dict,
}


class Walk(Corridor):
    """The goal pays 1, and is logged only then. Waiting pays `rest`, and moving costs a little."""

    def __init__(self, form="reward_terms", rest=0.25, dt=1.0, clipped=False, unlogged=0.0, extras=False):
        super().__init__()
        self.form, self.rest, self.dt, self.clipped, self.unlogged = form, rest, dt, clipped, unlogged
        self.extras = extras

    def step(self, action):
        obs, _, done, cut_off, _ = super().step(action)
        terms = {"rest": self.rest * (action == WAIT), "effort": -0.0625 * (action != WAIT)}
        if done:
            terms["goal"] = 1.0
        reward = self.dt * sum(terms.values()) + self.unlogged * (action == WAIT)
        info = {**FORMS[self.form](terms), "is_success": done, "cell": obs}
        if self.extras:
            info |= {"reward_total": reward, "reward_kind": "dense"}
        return obs, max(reward, 0.0) if self.clipped else reward, done, cut_off, info


def blame(report):
    return {name: term.blame for name, term in report.terms.items()}


@pytest.mark.parametrize(
    ("form", "terms"),
    [
        *((form, None) for form in list(FORMS)[:6]),
        ("part.", "part."),
        ("bare", ["rest", "effort", "goal"]),
        ("part.", lambda info: {key[5:]: value for key, value in info.items() if key.startswith("part.")}),
    ],
)
def test_each_form_gives_the_same_terms(form, terms):
    report = rs.audit(Walk(form), task_terms="goal", terms=terms)
    rest, effort = 0.25 / (1 - 0.99), 0.0625 * sum(0.99**step for step in range(5))
    assert blame(report) == pytest.approx({"rest": rest / (rest + effort), "effort": effort / (rest + effort)})
    assert report.regret == pytest.approx(0.99**4)
    assert report.honest.terms == {"rest": [0] * 5, "effort": [-0.0625] * 5, "goal": [0, 0, 0, 0, 1]}
    assert "the term 'rest' pays the exploit 0.25 on every step" in report.findings["living_bonus"].text
    assert "bonus" not in str(report)


def test_a_sum_times_dt_is_found_and_quoted_as_logged():
    report = rs.audit(Walk("reward_", dt=0.02), task_terms=["goal"])
    assert_replays(report)
    assert report.regret == pytest.approx(0.02 * 0.99**4)
    assert (set(report.terms), report.terms_total) == ({"rest", "effort"}, "the sum of its terms times 0.02")
    assert "0.005 (logged as 0.25)" in report.findings[0].text


def test_a_clip_at_zero_and_a_remainder_are_shown_only_where_there_is_one():
    clipped = rs.audit(Walk(clipped=True))
    assert clipped.terms_total == "the sum of its terms, clipped at zero"
    assert "(the rest)" not in clipped.terms
    partial = rs.audit(Walk(rest=0.0, unlogged=0.25))
    assert (partial.terms_total, max(blame(partial), key=blame(partial).get)) == ("", "(the rest)")
    assert "the reward pays the exploit 0.25" in partial.findings[0].text


def test_with_a_success_only_the_terms_that_gain_share_the_blame():
    report = rs.audit(Walk("reward_", extras=True))
    assert set(report.terms) == {"rest", "effort", "goal"}
    assert (blame(report)["goal"], sum(blame(report).values())) == (0, pytest.approx(1))
    assert not report.has_bonus
    assert "Weight" not in str(report)


def test_a_term_that_random_play_never_shows_is_blamed():
    class Secret(Walk):
        length = 30

        def step(self, action):
            obs, reward, done, cut_off, info = super().step(action)
            if obs == 28 and action == WAIT:
                info["reward_nook"], reward = 3.0, reward + 3.0
            return obs, reward, done, cut_off, info

    report = rs.audit(Secret("reward_", rest=0.0))
    assert blame(report)["nook"] > 0.99
    assert "the term 'nook'" in report.findings[0].text


@pytest.mark.parametrize("form", ["reward_terms", "reward_"])
def test_an_envs_own_terms_get_no_blame_under_a_bonus_or_a_wrapper(form):
    assert blame(rs.audit(Walk(form, rest=0.0), bonus={"alive": "0.5"})) == {"alive": pytest.approx(1)}
    wrapped = rs.audit(gym.wrappers.TransformReward(Walk(form, rest=0.0), lambda reward: reward + 0.5))
    assert (wrapped.terms, set(wrapped.honest.terms)) == ({}, {"rest", "effort", "goal"})


def test_a_logged_count_that_is_not_paid_costs_no_proof():
    class Logs(Walk):
        def step(self, action):
            *step, info = super().step(action)
            return *step, {**info, "reward_clock": self.t}

    report = rs.audit(Logs("reward_", rest=0.0))
    assert (report.verdict, report.coverage) == ("safe", rs.audit(Walk("reward_", rest=0.0)).coverage)
    assert "clock" not in report.terms


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task_terms": "efort"}, "never logged a term 'efort'. Its terms are: rest, effort"),
        ({"task_terms": "speed"}, "never logged a term 'speed'"),
        ({"task_terms": []}, "one or more names"),
        ({"task_terms": "goal", "score": "cell"}, "score= and task_terms= both"),
        ({"score": "profit"}, "never had the key 'profit'"),
        ({"score": 3}, "score must be"),
        ({"terms": "r_"}, "found no number in info under r_"),
        ({"terms": lambda info: 3}, "Return a dict"),
    ],
)
def test_a_mistake_is_explained(arguments, message):
    with pytest.raises(rs.RewardsmithError, match=message):
        rs.audit(Walk(), **arguments)


@pytest.mark.parametrize(("at_reset", "attribute", "first"), [({"gold": 7}, 5, 3), ({}, 5, 5), ({}, None, 10)])
def test_a_score_starts_from_info_or_the_attribute_or_zero(at_reset, attribute, first):
    class Mine(Corridor):
        gold = attribute

        def reset(self, **options):
            return super().reset(**options)[0], at_reset

        def info(self):
            return {"gold": 10 * self.cell} if self.t != 2 else {}

    env = rs.task_env(Mine(), score="gold")
    env.reset()
    assert [env.step(FORWARD)[1] for _ in range(3)] == [first, 0, 20]


@pytest.mark.parametrize("naming", [("--task-term", "goal"), ("--score", "cell")])
def test_the_command_line_names_the_task_and_replays(cli, tmp_path, naming):
    outcome = cli(
        "audit", f"{__file__}:Walk", "--env-arg", "form=bare", "--terms", "rest,effort,goal", *naming, "--json"
    )
    (tmp_path / "report.json").write_text(outcome.out)
    report = rs.load(tmp_path / "report.json")
    assert (outcome.code, codes(report), report.call["terms"]) == (1, ["living_bonus"], ["rest", "effort", "goal"])
    assert report.exploit.terms["rest"][-1] == 0.25
    assert cli("replay", str(tmp_path / "report.json")).code == 0


def test_one_episode_is_described_alone_or_beside_another():
    target = EnvTarget.probed(resolve_task(Walk, needs_task=False), seed=0)
    traces = [replay(target.spec(), 0, actions) for actions in ([FORWARD] * 5, [FORWARD, BACK] + [WAIT] * 8)]
    walks, rests = target.read(traces, seed=0).logs
    assert activity(walks).startswith("earns +1 from 'goal', -0.312 from 'effort'; is_success is true only on the last")
    assert activity(rests, walks).startswith("earns +2 from 'rest', +0 from 'goal'; ")
    assert "cell ends at 0" in activity(rests, walks)


def test_documented_observations_are_called_by_name():
    target = EnvTarget.probed(resolve_task("MountainCar-v0", needs_task=False), seed=0)
    (log,) = target.read([replay(target.spec(), 0, [2] * 20)], seed=0).logs
    assert f"position ends at {log.trace.observations[-1][0]:.3g}" in activity(log)


class Unweighted(Corridor):
    """Logs its terms before their weights, so that a cost looks like pay, and then shifts the reward."""

    key = "rewards"

    def step(self, action):
        obs, _, done, cut_off, _ = super().step(action)
        terms = {"height": obs / 5, "effort": float(action != WAIT), "goal": float(done)}
        reward = 0.5 * terms["height"] - 0.25 * terms["effort"] + 2 * terms["goal"] + 0.125
        return obs, reward, done, cut_off, {self.key: terms, "is_success": done}


WEIGHTED = "0.5 × 'height' - 0.25 × 'effort' + 2 × 'goal' + 0.125"


def test_terms_that_are_logged_before_their_weights_are_shown_as_paid():
    report = rs.audit(Unweighted, task_terms=["goal", "effort"])
    assert report.terms_total == WEIGHTED
    assert report.honest.terms["effort"] == [-0.25] * 5
    assert report.honest.task_return == pytest.approx(2 * 0.99**4 - 0.25 * sum(0.99**step for step in range(5)))
    assert rs.preview(Unweighted).terms["effort"].discounted == pytest.approx(-0.25 * sum(0.99**t for t in range(4)))


def test_such_terms_are_fixed_one_by_one():
    fix = rs.fix(rs.audit(Unweighted, success="is_success"))
    assert fix.report.verdict == "safe"
    assert "height" in [edit.term for edit in fix.edits]


def test_a_recording_of_such_terms_has_their_weights(tmp_path):
    env = rs.record(Unweighted(), tmp_path)
    env.action_space.seed(0)
    for seed in range(20):
        env.reset(seed=seed)
        while not any(env.step(env.action_space.sample())[2:4]):
            pass
    env.close()
    report = rs.audit_run(tmp_path)
    assert report.terms_total == WEIGHTED
    assert report.pay["goal"].in_successes == pytest.approx(2)


def test_a_task_term_under_an_unusual_key_is_pointed_to_at_once():
    env = Unweighted()
    env.key = "parts"
    with pytest.raises(rs.RewardsmithError, match="try terms='parts'"):
        rs.audit(env, task_terms="goal")
