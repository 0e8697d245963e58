"""Which methods of search suit an env, and what share of the steps each one gets."""

from collections import Counter
from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from rewardsmith.audit.engines.search.actions import ActionSampler
from rewardsmith.audit.engines.search.candidates import Candidates
from rewardsmith.audit.engines.search.features import Features
from rewardsmith.audit.engines.search.methods import Editing, Evolution, Frontier, Method, Places, Planning
from rewardsmith.audit.engines.search.objective import Objective
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import Trace
from rewardsmith.sim.player import Player

_MANY_JOINTS = 3  # with so many, trying actions one at a time is hopeless
_MOST_BALANCED_JOINTS = 8  # with more, a frontier's few branches hardly ever hold a good action
_MOST_PLANNED_ACTIONS = 32
_WORTH_A_FRONTIER = 150  # steps of work for each step of the horizon: it finds pay that lies beyond a planner's window
_POLICIES_FOR_LOOPS = 2  # times the other methods' steps
_REPEATS = (5, 10, 2, 4, 3)  # for how long the frontier holds an action, round by round
_GRID_REPEATS = (1, 2, 1, 3, 1)
_HOLDS_PER_LIFE = 3.3  # for a jointed body that topples
_FIRST_BEHAVIOURS = 2  # random play and keeping still, which are no guide
_LONGEST_WATCHED = 1000
_SHORT_LIFE = 30  # steps of random play: an env that ends so soon has a balance to keep


class Portfolio:
    """Chooses the methods for each round.

    Attributes:
        can_plan: Whether actions are continuous, and states can be returned to.
        plans: Whether the planner is the main method.
        wins: How often each kind of method has found the best behaviour so far.
        policies: The best linear policies known from any start.
    """

    def __init__(
        self, player: Player, sampler: ActionSampler, features: Features, random_play: list[Trace], whole_episodes: bool
    ) -> None:
        self._size, self._is_grid, self._whole_episodes = sampler.size, features.is_grid, whole_episodes
        self._replays, self._gain = player.replays, player.batch_gain
        self._life = float(np.median([len(trace.actions) for trace in random_play]))
        self._topples = self._life < _SHORT_LIFE
        self._balances = (
            self._topples and random_play[0].terminated and self._size <= _MOST_BALANCED_JOINTS and not player.batched
        )
        self._searched: set[Candidates] = set()  # for an exploit
        self.can_plan = isinstance(sampler.space, gym.spaces.Box) and sampler.size > 0 and not player.replays
        self.plans = self.can_plan and sampler.size >= _MANY_JOINTS
        # Slopes need a preview's many steps, and say nothing of a fall. A plan that begins afresh never climbs.
        self._climbs = whole_episodes and self.plans and not (self._topples or player.batched)
        self.wins: Counter[type] = Counter()
        self.policies: list[np.ndarray] = []

    def methods(
        self, start: Candidates, objective: Objective, guides: Sequence[Sequence[Action]], level: int, density: float
    ) -> list[tuple[Method, float]]:
        """Return each method and its share of the steps.

        Args:
            start: What is known from the start.
            objective: What to maximise. One that is against the task seeks an exploit.
            guides: Known episodes. The first is the one to improve on, and may be empty.
            level: The number of the round.
            density: How many steps there are for each step of the horizon.
        """
        known = [guide for guide in guides if len(guide)]
        methods: list[Method] = [
            self.planning(start, objective, guides[0], level),
            Frontier(known, self._repeat(level)),
            Places(),
            Evolution(self.policies, lasting=level > 0 or objective.shaped > objective.task or not start.task_done),
            Editing(known),
        ]
        shares = self._shares(objective, level, density, is_afresh=not len(guides[0]))
        total = sum(shares.values())
        return [(method, shares[type(method)] / total) for method in methods if type(method) in shares]

    def _repeat(self, level: int) -> int:
        if self.plans and self._balances:
            return max(1, round(self._life / _HOLDS_PER_LIFE))
        repeats = _GRID_REPEATS if self._is_grid else _REPEATS
        # Where random play ends within moments, holding an action for long is no way to survive.
        return min(repeats[level % len(repeats)], max(1, int(self._life / 10)))

    def planning(self, start: Candidates, objective: Objective, guide: Sequence[Action], level: int) -> Planning:
        seeks_exploit = self.plans and objective.task < 0
        is_first = seeks_exploit and start not in self._searched
        if is_first:
            self._searched.add(start)
        may_stall = seeks_exploit and start.task_done and start.honest.episode.trace.terminated
        return Planning(
            guide=guide if len(start.found) > _FIRST_BEHAVIOURS else (),
            smooths=self.plans and objective.shaped > 0 and objective.task >= 0 and start.task_done and level > 0,
            lookahead=round(1.3 * self._life) if self._topples else 1,
            is_hopeful=len(guide) > 0 or not self.plans,
            climbs=self._climbs and len(guide) > 0,
            past_limit=start.task_done or self._whole_episodes,
            watched=_watched_steps(start) if self._whole_episodes and (level > 0 or not self.plans) else 0,
            tries_constants=is_first,
            finishing=start.honest.actions if may_stall else (),
        )

    def _shares(self, objective: Objective, level: int, density: float, is_afresh: bool) -> dict[type, float]:
        """Return the weight of each kind of method. One that has done best gets more."""
        shares: dict[type, float]
        if self._replays:
            shares = {Evolution: 0.6, Editing: 0.4}
        elif objective.goal:
            shares = {Planning if self._size else Frontier: 1.0}
        elif self.plans and self._balances and is_afresh and density > _WORTH_A_FRONTIER:
            # A fall is certain long before it happens, so the planner dives. A frontier keeps cautious paths too.
            shares = {Frontier: 1.0}
        elif self.plans:
            shares = {Planning: 0.85, Evolution: 0.15} if level else {Planning: 1.0}
            if objective.task < 0 and density > _WORTH_A_FRONTIER:
                shares[Frontier] = 0.2
        else:
            shares = {Frontier: 0.7, Evolution: 0.3}
            if level and self._size <= _MOST_PLANNED_ACTIONS:
                shares[Planning] = 0.25
            if self._is_grid and objective.task > objective.shaped:
                shares[Places] = 0.4
        shares = {kind: share * (1 + self.wins[kind]) for kind, share in shares.items()}
        if level and objective.task < 0 and Frontier in shares and not (self.plans or self._is_grid):
            # A policy that circles for ever wins nothing until it is found, so it keeps its share.
            others = sum(shares.values()) - shares[Evolution]
            shares[Evolution] = max(shares[Evolution], _POLICIES_FOR_LOOPS * others)
        needs_scores = (Evolution, Planning)  # and only they try whole batches at once
        shares = {kind: share if kind in needs_scores else share / self._gain for kind, share in shares.items()}
        return {kind: share for kind, share in shares.items() if self._size or kind not in needs_scores}


def _watched_steps(start: Candidates) -> int:
    """Return how long an episode lasts. Effort that is kept for steps after the time limit is never spent."""
    traces = [candidate.episode.trace for candidate in start.found]
    return min([_LONGEST_WATCHED, *(len(trace.actions) for trace in traces if trace.truncated)])
