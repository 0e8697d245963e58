"""Saves and restores the parts of an env that change, and notices when any other part does."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from rewardsmith.gymtools.rng import generator_behind
from rewardsmith.sim.gym.heap.code import CodeScope, FunctionName
from rewardsmith.sim.gym.heap.freezer import Freezer, Seen
from rewardsmith.sim.gym.heap.places import Hook, Place, PlaceName, Reading
from rewardsmith.sim.gym.heap.survey import Survey, root_place

Snapshot = tuple[Hashable, ...]

_REFERENCES_PER_STEP = 400  # what an occasional check may compare for each step: about two microseconds
_FLAG_TYPES, _MOST_SWITCHES = (bool, int), 16


@dataclass
class ChangingPlaces:
    """What has been seen to change in an env, and the functions that have been seen to run."""

    by_step: set[PlaceName] = field(default_factory=set)
    by_reset: set[PlaceName] = field(default_factory=set)
    functions: set[FunctionName] = field(default_factory=set)


class Saver:
    """Copies the values of some places to a snapshot, and back. Equal snapshots are equal states."""

    def __init__(self, places: Sequence[Place], survey: Survey, exact: bool) -> None:
        self.places, self.freezer = places, Freezer(survey.anchors, survey.numbers, exact)
        self._getters, self._setters = [place.get for place in places], [place.set for place in places]

    def save(self, seen: Seen | None = None) -> Snapshot:
        return tuple(self.freezer.freeze([get() for get in self._getters], {} if seen is None else seen))

    def unsaved(self) -> set[str]:
        """Return, in words, the places that hold an object whose state a snapshot leaves out."""
        found = set()
        for place in self.places:
            self.freezer.unseen.clear()
            self.freezer.freeze([place.get()], {})
            found |= {f"{place.name} (a {type(value).__name__})" for value in self.freezer.unseen.values()}
        self.freezer.unseen.clear()
        return found

    def restore(self, snapshot: Snapshot) -> None:
        for put, value in zip(self._setters, self.freezer.thaw(snapshot, []), strict=False):
            put(value)


class Layout:
    """What is fixed for one episode. Episodes with equal layouts can swap snapshots."""

    def __init__(self, survey: Survey, exact: bool) -> None:
        freezer, seen = Freezer(survey.anchors, survey.numbers, exact), Seen()
        self.values = tuple(
            [
                (place.name, value if isinstance(place, Reading) else freezer.freeze([value], seen)[0])
                for place, value in survey.constants
            ]
        )
        self._key = self.values, *freezer.freeze(survey.forms, seen), *[place.name for place in survey.variables]
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: Any) -> bool:
        return self is other or self._key == other._key


class Tracker:
    """Knows everything that an env can reach, in two parts: what is there for good, and what each reset makes.

    Args:
        root: The object to look into.
        variables: What is known to change. The tracker's `learn` methods add to it.
        exact: Whether snapshots tell apart values that are merely equal, such as 1 and 1.0.

    Attributes:
        lasting: The survey of what neither a step nor a reset changes.
        episode: The survey of the rest, since `begin_episode`.
        saver: Saves what steps change.
        apart: The changing places that the caller looks after.
    """

    episode: Survey
    saver: Saver

    def __init__(self, root: Any, variables: ChangingPlaces, exact: bool = False) -> None:
        self.root, self.variables, self._exact = root, variables, exact
        self.apart: list[Place] = []
        self._steps_to_check = 0
        self._survey_lasting()

    def begin_episode(self, apart: Collection[PlaceName] = frozenset()) -> None:
        """Take in what a reset has made. The places named in `apart` are neither saved nor compared."""
        if self._apart_names == apart and not self.episode.holds_pieces and self.episode.guard.holds():
            return
        variable = self.variables.by_step | set(apart)
        self.episode = Survey(self.lasting.variables, variable, CodeScope(self.variables.functions), outer=self.lasting)
        self._apart_names: Collection[PlaceName] | None = frozenset(apart)
        self.apart = [place for place in self.episode.variables if place.name in apart]
        saved = [place for place in self.episode.variables if place.name not in apart]
        self.saver = Saver(saved, self.episode, self._exact)
        switches = (pair for pair in self.episode.constants if type(pair[1]) in _FLAG_TYPES and pair[1] in (-1, 0, 1))
        self._switches = [(place.get, value) for place, value in islice(switches, _MOST_SWITCHES)]
        vars(self).pop("layout", None)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.episode, self._exact)

    def between_episodes(self, hooks: bool) -> Saver:
        """Return a saver of all that steps and resets change. A hook may not work before the first reset."""
        places = [place for place in self.lasting.variables if hooks or not isinstance(place, Hook)]
        return Saver(places, self.lasting, self._exact)

    @property
    def surveys(self) -> list[Survey]:
        return [self.lasting] if self._apart_names is None else [self.lasting, self.episode]

    @property
    def check_cost(self) -> int:
        """About how many references it takes to compare every constant."""
        return sum(survey.guard.cost for survey in self.surveys)

    def generator_places(self) -> list[Place]:
        return [place for survey in self.surveys for place in survey.generator_places]

    def generators(self) -> list[Any]:
        """Return the random generators that the env holds or names."""
        found = [generator_behind(place.get()) for place in self.generator_places()]
        found += [generator for survey in self.surveys for generator in survey.generators]
        return list({id(generator): generator for generator in found if generator is not None}.values())

    def changed(self) -> set[PlaceName]:
        """Return the names of the places that were taken for constants and are not."""
        return _changed(self.surveys)

    def changed_by_reset(self) -> set[PlaceName]:
        """Return the same, after a reset and before `begin_episode`."""
        return _changed([self.lasting])

    def check_is_due(self, steps: int = 1) -> bool:
        """Count steps, and return true just so often that calling `changed` then adds little to their cost."""
        self._steps_to_check -= steps
        if self._steps_to_check > 0:
            return False
        self._steps_to_check = self.check_cost // _REFERENCES_PER_STEP | 1  # odd, to be out of step with a toggle
        return True

    def switch_moved(self) -> bool:
        """Return whether a flag that reset set has changed. An occasional check misses one that is soon set back."""
        return any(get() is not value for get, value in self._switches)

    def learn_reset(self) -> None:
        """Learn what a reset has changed, and take in the new episode."""
        if changed := self.changed_by_reset():
            self.variables.by_reset |= changed
            self._survey_lasting()
        self.begin_episode()

    def learn_step(self) -> set[PlaceName]:
        """Learn what steps have changed, and return it. Earlier snapshots are then void."""
        if changed := self.changed() - self.variables.by_step:
            self.variables.by_step |= changed
            self._survey_lasting()
            self.begin_episode()
        return changed

    def revert(self) -> None:
        """Undo every change to a constant, such as another copy of the env may have made to a global."""
        for survey in self.surveys:
            survey.revert()

    def _survey_lasting(self) -> None:
        variables = self.variables
        self.lasting = Survey(
            [root_place(self.root)], variables.by_step | variables.by_reset, CodeScope(variables.functions)
        )
        self._apart_names = None


def _changed(surveys: Iterable[Survey]) -> set[PlaceName]:
    return {survey.name_to_save(place) for survey in surveys for place, _ in survey.changes()}
