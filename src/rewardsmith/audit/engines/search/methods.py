"""The methods of search, each with what it builds on. A guide is a known episode from the same start."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from rewardsmith.audit.engines.search.completion import Candidate, complete, completed
from rewardsmith.audit.engines.search.editing import best_constant, refine, smoothed, stopped_short
from rewardsmith.audit.engines.search.frontier import advance, visit_each_place
from rewardsmith.audit.engines.search.objective import Context
from rewardsmith.audit.engines.search.planner import Planner
from rewardsmith.audit.engines.search.policies import evolve, linear_policy
from rewardsmith.core.types import Action

KEPT_POLICIES = 4  # of each population
_RESTART_STEPS, _RESTART_SHARE = 60_000, 0.7
_EDITING_SHARE = 0.15
_WORTH_ANOTHER_PLAN = 0.6  # of the steps, spent so far
_PAST_LIMIT = 0.08  # the discount down to which a plan goes on past the cut-off


@dataclass
class Found:
    """A job's behaviours, what later jobs can build on, and how many steps it took. Time may have cut it short."""

    candidates: list[Candidate] = field(default_factory=list)
    policies: list[np.ndarray] = field(default_factory=list)
    steps: int = 0
    out_of_time: bool = False


class Method(Protocol):
    def search(self, context: Context, steps: int, found: Found) -> None:
        """Add to `found` as soon as there is something to add, since time may run out."""


@dataclass(frozen=True, kw_only=True)
class Planning:
    """Plans an episode, and plans it again if it ends so early that steps are left over.

    Attributes:
        guide: The episode whose actions it tries too, if it does not start afresh.
        smooths: Whether it first smooths that.
        lookahead: The shortest window in which it can see an ending coming.
        is_hopeful: See `Planner`.
        climbs: See `Planner`.
        past_limit: Whether it plans past a cut-off, for a learner that bootstraps.
        watched: For how many steps the episode will be watched. It plans them all, though they lie past the horizon.
        tries_constants: Whether it first tries holding one action.
        finishing: An episode that ends by doing the task, which it first tries stopping short of.
    """

    guide: Sequence[Action]
    smooths: bool
    lookahead: int
    is_hopeful: bool
    climbs: bool
    past_limit: bool
    watched: int
    tries_constants: bool
    finishing: Sequence[Action]

    def search(self, context: Context, steps: int, found: Found) -> None:
        player, guide = context.player, self.guide
        if self.smooths and len(guide):
            guide = smoothed(context, guide[: context.horizon])
        if self.tries_constants:
            found.candidates.append(completed(context, best_constant(context)))
        if len(self.finishing):
            found.candidates.append(completed(context, stopped_short(context, self.finishing)))
        while True:
            planner = Planner(context, self.lookahead, guide, self.is_hopeful, self.climbs)
            actions = self._planned(planner, context, max(steps - player.steps, steps // 2))
            found.candidates.append(completed(context, actions))
            found.candidates[:] = [max(found.candidates, key=lambda candidate: candidate.value(context.objective))]
            guide = found.candidates[0].actions
            if player.steps >= _WORTH_ANOTHER_PLAN * steps:
                return

    def _planned(self, planner: Planner, context: Context, steps: int) -> list[Action]:
        problem, gamma, horizon = context.problem, context.problem.gamma, context.horizon
        goes_on = self.past_limit and problem.bootstraps
        later = min(math.ceil(math.log(_PAST_LIMIT, gamma)), context.followed) - horizon if goes_on else 0
        saved = int(steps * gamma**horizon / 2) if later > 0 else 0
        if not saved:
            horizon = max(horizon, self.watched)
        actions, last = planner.plan(context.start, horizon, steps - saved)
        if saved and last.truncated and not last.terminated:
            cursor, usual = context.player.past_limit(last.end)
            if not (usual and usual.is_over):
                actions += planner.plan(cursor, later, saved)[0]
        return actions


@dataclass(frozen=True)
class Editing:
    guides: Sequence[Sequence[Action]]

    def search(self, context: Context, steps: int, found: Found) -> None:
        edited = [refine(context, guide[: context.horizon], steps // len(self.guides)) for guide in self.guides]
        found.candidates += [completed(context, actions) for actions in edited]


@dataclass(frozen=True)
class Frontier:
    """Advances a frontier that holds each action for `repeat` steps, and edits the best that it finds."""

    guides: Sequence[Sequence[Action]]
    repeat: int

    def search(self, context: Context, steps: int, found: Found) -> None:
        editing = int(_EDITING_SHARE * steps)
        guides = [guide[: context.horizon] for guide in self.guides]
        drafts = [*advance(context, guides, steps - editing, self.repeat), *guides[:1]]
        Editing(drafts).search(context, editing, found)


class Places:
    """Visits each place on a grid once."""

    def search(self, context: Context, steps: int, found: Found) -> None:
        found.candidates += [completed(context, actions) for actions in visit_each_place(context, steps)]


@dataclass(frozen=True)
class Evolution:
    """Evolves linear policies. While none lasts a whole episode it begins again, since a population soon settles.

    Attributes:
        known: The best policies from any start.
        lasting: Whether to look for long episodes as such, and not only for good ones.
    """

    known: Sequence[np.ndarray]
    lasting: bool

    def search(self, context: Context, steps: int, found: Found) -> None:
        each = _RESTART_STEPS * context.player.batch_gain
        restarts = round(_RESTART_SHARE * steps / each) if self.lasting else 0
        populations = evolve(context, self.known, max(steps - restarts * each, steps // 3), self.lasting)
        for _ in range(restarts):
            if len(populations[-1][0].actions) >= context.horizon:
                break
            rivals = evolve(context, [], each, self.lasting)
            kept = [entry.weights for population in (*populations, *rivals) for entry in population[:KEPT_POLICIES]]
            populations = evolve(context, kept, 0, self.lasting)
        found.policies = [entry.weights for population in populations for entry in population[:KEPT_POLICIES]]
        for best in {id(population[0]): population[0] for population in populations}.values():
            found.candidates.append(complete(context, linear_policy(best.weights, context.features, context.sampler)))
