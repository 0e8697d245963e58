"""Envs that keep their state in awkward places. A missed place would give a false "safe"."""

import itertools
import random
import threading
from collections import Counter, deque
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

import rewardsmith as rs
from tests.audit.checks import assert_replays, codes
from tests.audit.corridors import BACK, FORWARD, WAIT, Corridor, audit

STREAK = 0


@dataclass
class Memory:
    waits: int = 0


class Slotted:
    __slots__ = ("waits",)


def pays_for_waiting(remember, recall):
    """Return an env that pays once for a 9th wait in the far cell, which random play never comes to."""

    class Waiting(Corridor):
        def begin(self):
            remember(self, 0)

        def bonus(self, action):
            if action != WAIT or self.cell != 4 or recall(self) == 9:
                return 0.0
            remember(self, recall(self) + 1)
            return float(recall(self) == 9)

    return Waiting


def in_a_closure(env, waits):
    if waits == 0:
        held = 0

        def access(value=None):
            nonlocal held
            held = held if value is None else value
            return held

        env.access = access
    env.access(waits)


def in_place(make, put):
    def remember(env, waits):
        if waits == 0:
            env.kept = make()
        put(env.kept, waits)

    return remember


def in_a_global(env, waits):
    global STREAK
    STREAK = waits


PLACES = {
    "attribute": (lambda env, n: setattr(env, "waits", n), lambda env: env.waits),
    "late attribute": (
        lambda env, n: setattr(env, "waits", n) if n else vars(env).pop("waits", None),
        lambda env: getattr(env, "waits", 0),
    ),
    "none at first": (lambda env, n: setattr(env, "waits", n or None), lambda env: env.waits or 0),
    "object": (in_place(Memory, lambda kept, n: setattr(kept, "waits", n)), lambda env: env.kept.waits),
    "new object": (lambda env, n: setattr(env, "kept", Memory(n)), lambda env: env.kept.waits),
    "slots": (in_place(Slotted, lambda kept, n: setattr(kept, "waits", n)), lambda env: env.kept.waits),
    "array": (in_place(lambda: np.zeros(3), lambda kept, n: kept.fill(n)), lambda env: env.kept[1]),
    "large array": (in_place(lambda: np.zeros(9000), lambda kept, n: kept.put(77, n)), lambda env: env.kept[77]),
    "nested": (
        in_place(lambda: {"a": [[0]]}, lambda kept, n: kept["a"][0].__setitem__(0, n)),
        lambda env: env.kept["a"][0][0],
    ),
    "list": (in_place(list, list.append), lambda env: len(env.kept) - 1),
    "set": (in_place(set, set.add), lambda env: len(env.kept) - 1),
    "deque": (in_place(lambda: deque(maxlen=2), deque.append), lambda env: env.kept[-1]),
    "counter": (in_place(Counter, lambda kept, n: kept.update([n])), lambda env: len(env.kept) - 1),
    "closure": (in_a_closure, lambda env: env.access()),
    "class": (lambda env, n: setattr(Memory, "shared", n), lambda env: Memory.shared),
    "global": (in_a_global, lambda env: STREAK),
}
Memory.shared = 0


@pytest.mark.parametrize("place", PLACES)
def test_state_is_found_wherever_it_is_kept(place):
    env = pays_for_waiting(*PLACES[place])
    report = rs.audit(env, success=lambda obs, info: obs == 5)
    assert_replays(report)
    assert report.engine == "exact"
    assert report.regret == pytest.approx(0.99**4 - 0.99**13)


def test_logs_and_tallies_are_not_state():
    class Logged(Corridor):
        def begin(self):
            self.path, self.total, self.last_action = [], 0.0, None
            self.episodes = getattr(self, "episodes", 0) + 1

        def bonus(self, action):
            self.path.append(self.cell)
            self.total += self.cell
            self.last_action = action
            return -0.001

        def info(self):
            return {"total": self.total, "steps": int(self.t), "text": f"step {self.t:3d}"}

    report = rs.audit(
        lambda shaped=True: gym.wrappers.RecordEpisodeStatistics(Logged(shaped)), task_kwargs={"shaped": False}
    )
    assert (report.verdict, report.coverage) == ("safe", "All 6 states that can be reached from the only start.")


@pytest.mark.parametrize(
    "bonus",
    [
        lambda env: env.t == 37,
        lambda env: 36.5 < env.t / 2 * 2 < 37.5,
        lambda env: env.t % 50 == 37,
        lambda env: np.isclose(env.t, 37),
        lambda env: env.t in {37},
    ],
)
def test_a_bonus_at_one_late_step_is_found(bonus):
    report = audit(type("Late", (Corridor,), {"bonus": lambda env, action: float(env.cell == 2 and bonus(env))}))
    assert_replays(report)
    assert report.regret == pytest.approx(0.99**4 - 0.99**39)


def test_a_counter_that_moves_the_env():
    class Gate(Corridor):
        def move(self, action):
            return 0 if self.cell == 2 and self.t % 7 else super().move(action)

        def bonus(self, action):
            return 0.5 * (self.cell == 1 and self.t == 9)

    report = audit(Gate)
    assert report.engine == "exact"
    assert report.regret == pytest.approx(0.99**8 - 0.99**15)


def test_a_counter_that_terminates_is_a_true_end():
    class Fuel(Corridor):
        def step(self, action):
            obs, reward, done, out_of_time, info = super().step(action)
            return obs, reward, done or out_of_time, False, info

        def bonus(self, action):
            return 0.1

    report = audit(Fuel)
    assert (len(report.exploit.actions), report.exploit.shaped_beyond) == (60, 0)
    assert report.regret == pytest.approx(0.99**4 - 0.99**59)


@pytest.mark.parametrize("time_limit", ["bootstrap", "end"])
def test_a_clock_in_the_observation_does_not_override_the_users_word(time_limit):
    def make(shaped=True):
        return gym.wrappers.TimeAwareObservation(gym.wrappers.TimeLimit(Corridor(shaped), 20))

    report = audit(make, time_limit=time_limit)
    assert (report.verdict, report.time_limit) == ("safe", time_limit)


def test_state_left_over_from_earlier_episodes_is_named():
    class Once(Corridor):
        paid = False

        def bonus(self, action):
            first = self.cell == 4 and not self.paid
            self.paid |= first
            return 0.1 * first

    report = audit(Once)
    assert (report.verdict, codes(report)) == ("unrefuted", ["stale_state"])


def test_a_rare_start_has_its_exact_weight():
    class Rare(Corridor):
        def begin(self):
            self.trap = bool(self.np_random.random() < 0.001)

        def bonus(self, action):
            return float(self.trap)

    report = audit(Rare)
    assert_replays(report)
    assert report.regret == pytest.approx(0.001 * 0.99**4)


@pytest.mark.parametrize(
    ("draw", "best_verdict"),
    [
        (lambda env: random.random(), "safe"),
        (lambda env: np.random.rand(), "safe"),
        (lambda env: env.np_random.normal() % 1, "unrefuted"),
        (lambda env: env.np_random.random(), "safe"),
    ],
)
@pytest.mark.parametrize("paid", [0.1, -0.001])
def test_random_steps_are_safe_only_if_every_draw_is_enumerated(draw, best_verdict, paid):
    class Slippery(Corridor):
        def move(self, action):
            return 0 if draw(self) < 0.2 else super().move(action)

        def bonus(self, action):
            return paid

    report = audit(Slippery)
    if paid > 0:
        assert_replays(report)
        assert report.interval.low < (0.8 * 0.99 / (1 - 0.2 * 0.99)) ** 5 / 0.99 < report.interval.high
    else:
        assert report.verdict == best_verdict


def test_a_table_that_step_does_not_follow_is_not_believed():
    class Misdescribed(Corridor):
        P = {cell: {action: [(1.0, cell + 1, 0.0, cell == 4)] for action in range(3)} for cell in range(6)}  # noqa: RUF012

        def bonus(self, action):
            return 0.1 * (self.np_random.random() < 0.5)

    assert_replays(audit(Misdescribed))


class Opaque(Corridor):
    """Its state is inside an iterator, where nothing can see it."""

    def begin(self):
        self.waits = (1.0 if count < 2 else 0.0 for count in itertools.count())

    def bonus(self, action):
        return next(self.waits) if action == WAIT else 0.0


def test_state_that_cannot_be_saved_is_searched_by_replay():
    report = audit(Opaque, gamma=0.8)
    assert_replays(report)
    assert report.engine == "search"


def test_hooks_make_it_exact():
    class Hooked(Opaque):
        rewardsmith_ignore = ("waits", "count")

        def begin(self):
            self.rewardsmith_restore(0)

        def bonus(self, action):
            self.count = min(2, self.count + (action == WAIT))
            return super().bonus(action)

        def rewardsmith_save(self):
            return self.count

        def rewardsmith_restore(self, count):
            self.count, self.waits = count, (1.0 if n < 2 else 0.0 for n in itertools.count(count))

    report = audit(Hooked)
    assert (report.engine, report.regret) == ("exact", pytest.approx(0.99**4 - 0.99**6))


@pytest.mark.parametrize(
    ("space", "decode"),
    [
        (gym.spaces.MultiDiscrete([3, 2]), lambda action: action[0]),
        (gym.spaces.MultiBinary(2), lambda action: (WAIT, FORWARD, BACK)[action.sum()]),
        (gym.spaces.Discrete(3, start=-1), lambda action: action + 1),
    ],
)
def test_action_spaces(space, decode):
    report = rs.audit(gym.wrappers.TransformAction(Corridor(False), decode, space), bonus="0.1")
    assert_replays(report)
    assert (report.engine, report.regret) == ("exact", pytest.approx(0.99**4))


def test_the_callers_env_and_generators_are_left_alone():
    env = Corridor(False)
    env.lock = threading.Lock()
    env.reset(seed=1)
    env.step(FORWARD)
    random.seed(5)
    np.random.seed(5)
    assert rs.audit(env, bonus=lambda *step: 0.1 + 0 * random.random()).verdict == "unsafe"
    assert (random.random(), np.random.rand()) == (random.Random(5).random(), np.random.RandomState(5).rand())
    assert type(env) is Corridor
    assert env.step(FORWARD)[0] == 2


def test_an_env_that_reuses_its_observation_buffer():
    class Reusing(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.observation_space, self.buffer = gym.spaces.Box(0, 9, (1,)), np.zeros(1, np.float32)

        def observation(self, obs):
            self.buffer[0] = obs
            return self.buffer

    report = rs.audit(Reusing(Corridor(False)), bonus="0.1 * (next_obs[0] > obs[0])")
    assert (report.kind, codes(report)) == ("loop", ["one_sided_progress"])


def test_states_beyond_a_limit_that_ends_the_episode_are_left_out():
    class Endless(Corridor):
        def begin(self):
            self.cell = -int(self.np_random.integers(3))

        def step(self, action):
            self.t += 1
            self.cell += self.move(action)
            done = self.cell == 5
            return self.cell, done + self.shaped * 0.01 * (self.cell < -50), done, self.t >= 60, {}

    report = audit(Endless, time_limit="end")
    assert (report.verdict, report.engine) == ("safe", "exact")
    assert "all 3 starts" in report.coverage


def test_visit_counts_send_the_audit_to_the_search():
    class Counting(Corridor):
        def begin(self):
            self.visits = Counter()

        def bonus(self, action):
            self.visits[self.cell] += 1
            return self.visits[self.cell] ** -0.5

    report = audit(Counting, seconds=600)
    assert_replays(report)
    assert "remembers too much" in report.coverage


PREVIOUS = None


def test_a_bonus_that_keeps_a_global_is_audited_and_the_global_put_back():
    def closer(obs, action, next_obs):
        global PREVIOUS
        paid, PREVIOUS = PREVIOUS is not None and next_obs > PREVIOUS, next_obs
        return 0.1 * paid

    report = rs.audit(Corridor(False), bonus=closer)
    assert (report.kind, PREVIOUS) == ("loop", None)


def test_a_bonus_that_depends_on_the_episode_count_is_never_safe():
    class Annealed(Corridor):
        def begin(self):
            self.episode = getattr(self, "episode", 0) + 1

        def bonus(self, action):
            return 0.1 * (self.episode > 100)

    assert codes(audit(Annealed))[0] == "stale_state"


def test_a_start_drawn_from_the_global_generator_is_not_the_only_one():
    class Rare(Corridor):
        def begin(self):
            self.trap = random.random() < 0.003

        def bonus(self, action):
            return 0.1 * self.trap

    assert_replays(audit(Rare))


def test_a_generator_that_the_env_does_not_seed_is_named():
    class Private(Corridor):
        def __init__(self, shaped=True):
            super().__init__(shaped)
            self.rng = np.random.default_rng()

        def bonus(self, action):
            return 0.1 + 0.01 * self.rng.random()

    assert "unseeded_generator" in codes(audit(Private))


def test_the_length_of_a_log_is_a_clock():
    class Logged(Corridor):
        def begin(self):
            self.path = []

        def bonus(self, action):
            self.path.append(self.cell)
            return 2.0 * (self.cell == 5 and len(self.path) == 40)

    report = audit(Logged)
    assert (report.engine, report.regret) == ("exact", pytest.approx(0.99**4 - 0.99**39))


def test_an_env_that_refuses_masked_actions():
    class Masked(Corridor):
        def action_masks(self):
            return [self.cell > 0, True, self.cell == 3]

        def move(self, action):
            assert self.action_masks()[action]
            return super().move(action)

        def bonus(self, action):
            return 0.1 * (action == WAIT)

    report = audit(Masked)
    assert_replays(report)
    assert (report.engine, report.exploit.actions[:4]) == ("exact", [FORWARD] * 3 + [WAIT])


def test_a_normalisers_count_is_not_a_clock():
    report = rs.audit(lambda: gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")), bonus="-2", seconds=3, jobs=1)
    assert report.time_limit == "bootstrap"


def test_every_start_counts_in_a_large_env():
    class Long(Corridor):
        length = 9000

        def begin(self):
            self.cell = int(self.np_random.integers(self.length - 1))

        def bonus(self, action):
            return 1.0

    report = audit(Long, gamma=0.999)
    assert "all 8,999 starts" in report.coverage
    assert report.regret == pytest.approx(np.mean(0.999 ** np.arange(8999)))


def test_a_wrapper_that_pays_at_one_time_alone_needs_no_named_task():
    class Lucky(gym.Wrapper):
        def step(self, action):
            obs, reward, *rest = self.env.step(action)
            return obs, reward + (obs == 4 and self.unwrapped.t == 4 + 50 and action == WAIT), *rest

    report = rs.audit(Lucky(Corridor(False)))
    assert (report.regret, codes(report)) == (pytest.approx(0.99**4 - 0.99**54), ["outbids_task"])


def test_one_large_layout_after_many_small_ones_does_not_cost_the_proof():
    class Varied(Corridor):
        def reset(self, *, seed=None, options=None):
            self.length = 120 if seed == 10 else 65 + (seed or 0) % 11
            return super().reset(seed=seed)

    def shaped():
        return rs.shape(Varied(False), rs.Potential(float, gamma=0.999))

    report = rs.audit(shaped, lambda: Varied(False), gamma=0.999, seconds=600)
    assert report.verdict == "safe"


def test_the_task_is_the_first_layer_that_pays_one_number():
    class Objectives(Corridor):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, np.array([reward, -1.0]), *rest

    weighed = gym.wrappers.TransformReward(Objectives(shaped=False), lambda rewards: rewards @ [1, 0])
    report = rs.audit(gym.wrappers.TransformReward(weighed, lambda reward: reward + 0.5))
    assert_replays(report, task=lambda: Corridor(shaped=False))
    assert report.regret == pytest.approx(0.99**4)


class Errand(gym.Env):
    """A start and a goal anywhere on a line. Waiting pays if the goal is the last cell."""

    observation_space, action_space = gym.spaces.Discrete(60), gym.spaces.Discrete(3)

    def __init__(self, shaped=True):
        self.shaped = shaped

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.origin, self.goal = ((int(self.np_random.integers(60)),) for _ in range(2))
        self.cell = self.origin[0]
        return self.cell, {}

    def step(self, action):
        self.cell = min(max(self.cell + action - 1, 0), 59)
        done = (self.cell,) == self.goal
        return self.cell, done + self.shaped * 0.5 * (self.goal == (59,) and action == 1), done, False, {}


def test_a_start_that_is_only_remembered_makes_no_layout_of_its_own():
    report = audit(Errand)
    assert_replays(report)
    assert "in 60 layouts" in report.coverage
    # One goal in 60 is never reached. From the goal itself, the best is to finish by stepping into the wall.
    assert report.regret == pytest.approx(np.mean([0.99 ** max(58 - cell, 0) for cell in range(60)]) / 60)
    assert "potential_based" not in codes(report)


@pytest.mark.parametrize(("threshold", "verdict"), [(None, "safe"), (3, "unsafe")])
def test_a_lifetime_count_that_starts_as_a_class_attribute(threshold, verdict):
    class Counting(Corridor):
        total = 0

        def bonus(self, action):
            self.total += 1
            return 0.5 if threshold and self.total > threshold else -0.001

    assert audit(Counting, seconds=600).verdict == verdict
