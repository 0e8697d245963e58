import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.fix.paying.code import wrapper_code
from rewardsmith.fix.paying.edits import EditKind, Scalars, TermEdit
from rewardsmith.fix.paying.reward import EditedReward
from rewardsmith.fix.paying.signals import StepSignal, UserCode
from rewardsmith.fix.paying.wrapping import with_edits
from tests.fix.worlds import pasted, rewards

NUMBERS = st.sampled_from([-2.0, -0.5, 0.0, 0.0, 0.25, 1.0, 3.0])
NAMES = "x", "odd name\n'"
SIGNALS = {name: StepSignal("info", (name,)) for name in NAMES}
STEPS = st.lists(st.tuples(NUMBERS, NUMBERS, st.sampled_from("....tc")), min_size=1, max_size=12)


def edit_of(name):
    return st.builds(
        TermEdit,
        st.just(name),
        st.sampled_from(EditKind),
        NUMBERS,
        offset=NUMBERS,
        start=st.none() | NUMBERS,
        times=st.integers(1, 2),
    ).flatmap(lambda edit: st.sampled_from([edit, TermEdit(**vars(edit) | {"keeps_end": edit.replaces})]))


REWARDS = st.builds(
    EditedReward,
    st.tuples(*map(edit_of, NAMES)),
    st.just(SIGNALS),
    gamma=st.just(0.9),
    time_limit=st.sampled_from(["bootstrap", "end"]),
    clipped=st.sampled_from([(), NAMES]),
)


class Scripted(gym.Env):
    """Its action is the step to give: two terms, and whether it terminates or is cut off."""

    action_space = observation_space = gym.spaces.Discrete(1)

    def __init__(self, clipped=False):
        self.clipped = clipped

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        *terms, end = action
        reward = max(sum(terms), 0) if self.clipped else sum(terms)
        return 0, reward, end == "t", end == "c", dict(zip(NAMES, terms, strict=True))


def paid_for(edit, values, gamma=0.9):
    """Return what a term pays in an episode that terminates on its last step."""
    steps = [(value, 0.0, "." if time < len(values) else "t") for time, value in enumerate(values, 1)]
    return rewards(with_edits(Scripted(), EditedReward((edit,), SIGNALS, gamma), UserCode()), steps).tolist()


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("weight", {"offset": 1.0}, [0, 4, -2, 2, -6, 8]),
        ("potential", {"start": 0.0}, [1.8, 3.4, -6, 3.6, -7.6, 4]),
        ("difference", {}, [0, 4, -6, 4, -8, 0]),
        ("difference", {"keeps_end": True}, [0, 4, -6, 4, -8, 5]),
        ("best", {}, [0, 4, 0, 0, 0, 0]),
        ("progress", {}, [2, 6, 0, 4, 0, 6]),
        ("once", {"times": 2}, [2, 6, 0, 0, -4, 0]),
        ("prize", {}, [3, 3, 0, 2, -2, 5]),
    ],
)
def test_each_edit_pays_what_its_name_says(kind, options, expected):
    assert paid_for(TermEdit("x", EditKind(kind), 2.0, **options), [1, 3, 0, 2, -2, 5]) == pytest.approx(expected)


@given(st.lists(NUMBERS, min_size=1, max_size=10), NUMBERS, NUMBERS)
def test_a_potential_pays_every_episode_the_same(values, offset, start):
    paid = paid_for(TermEdit("x", EditKind.POTENTIAL, 10.0, offset=offset, start=start), values)
    assert 0.9 ** np.arange(len(paid)) @ paid == pytest.approx(10 * (offset - start), abs=1e-9)


@given(REWARDS, STEPS)
@settings(max_examples=100)
def test_the_pasted_wrapper_pays_the_same(reward, steps):
    wrapped = with_edits(Scripted(bool(reward.clipped)), reward, UserCode())
    plain = pasted(wrapper_code(reward), Scripted(bool(reward.clipped)))
    assert rewards(plain, steps) == pytest.approx(rewards(wrapped, steps))


@given(REWARDS, STEPS)
def test_numbers_arrays_and_tensors_are_paid_alike(reward, steps):
    import torch

    def run(xp, array):
        memory, paid = reward.begin(array(0.0), {}), []
        for *terms, end in steps:
            values = dict(zip(NAMES, map(array, terms), strict=True))
            memory, change = reward.step(xp, memory, values, array(end == "t"), array(end == "c"))
            paid.append(float(change if xp is Scalars else change[0]))
        return paid

    expected = pytest.approx(run(Scalars, lambda value: value), abs=1e-5)
    assert run(np, lambda value: np.array([value])) == expected
    assert run(torch, lambda value: torch.tensor([value])) == expected
