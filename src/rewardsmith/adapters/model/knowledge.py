"""What exploration knows of an env, and the ways in which it learns better or gives up."""

from dataclasses import dataclass, field

from rewardsmith.adapters.snapshots.tracker import SlotName
from rewardsmith.adapters.snapshots.traits import Traits


class Relearn(BaseException):
    """An assumption about the env failed, and has been corrected. Like the next, it is no fault of the env."""


class NotEnumerable(BaseException):
    """The env's states cannot be listed. The message says why, as a clause."""


class LongMemory(NotEnumerable):
    """The env remembers so much of an episode's history that its states are unlikely ever to end."""


@dataclass
class Knowledge:
    """The assumptions that exploration has had to give up, beside the env's traits.

    Attributes:
        read: The changing slots whose values matter.
        timed: Whether the step count is part of the state.
        checks_cutoff: Whether it matters what a step pays when the time limit cuts it off.
        starts_apart: Whether each start needs a world of its own, because the time limit hides some states.
        patient: Whether to go on listing an env with a long memory.
        thorough: Whether to make the costly checks that only a proof needs.
        lists_draws: Whether the env's code accepts a stand-in for a random number.
        samples: How many samples stand for a step whose outcomes cannot be listed.
    """

    traits: Traits
    read: set[SlotName] = field(default_factory=set)
    timed: bool = False
    checks_cutoff: bool = True
    starts_apart: bool = False
    patient: bool = True
    thorough: bool = False
    lists_draws: bool = True
    samples: int = 24
