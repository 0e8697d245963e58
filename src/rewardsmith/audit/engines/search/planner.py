"""Receding-horizon planning: improve the next few actions by trying changes to them, take some, and move on.

A plan is an array of scores in [-1, 1], with a row for each step. More effort goes into more rounds, then into more
tries of each stretch, and then into a longer window. The noise cools over the rounds, and further while the last of
them fails, as fine control needs. After a fall, the planner goes back and tries again.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rewardsmith.audit.engines.search.batches import try_plans
from rewardsmith.audit.engines.search.features import numbers_of
from rewardsmith.audit.engines.search.objective import Context
from rewardsmith.audit.engines.search.slopes import Try, climbed
from rewardsmith.core.types import Action, Obs
from rewardsmith.gymtools.episode import scripted
from rewardsmith.gymtools.thumbnails import kept_copy
from rewardsmith.sim.protocol import Cursor, Segment

_NOISE = 0.75  # in half ranges of the action
_ROUGH, _SMOOTH = 0.05, 0.9  # its correlation from step to step: legs need the first, and arms the second
_SMOOTH_SHARE = 0.9  # of the samples, over the number of rounds: many rounds make a steady push out of rough noise
_CLIMBING_SMOOTH_SHARE = 0.1
_OVER_THE_GUIDE, _GENTLEST = 5, 0.1  # where a guide's actions are small, so is the noise of half the samples
_RAMP = 0.3  # more noise late in the window, where the plan has been worked on least
_SHORTEST_WINDOW, _LONGEST_WINDOW = 11, 30
_AMPLE_EFFORT = 90  # steps of work for each number of each action: more goes into tries, and then a longer window
_SHORT_STRIDE, _LONG_STRIDE = 0.3, 0.7  # of the window
_ELITE_SHARE, _FEWEST_SAMPLES, _FEWEST_PLANS = 0.2, 4, 10  # the last counts the recalled ones too
_ROUNDS_PER_ROOT_SAMPLE = 0.7  # two rounds of 5 samples, or ten of 20
_COARSEST, _FINEST = 0.4, 0.04  # the noise of a window's last round, beside its first
_FINE_SHARE = 0.2  # of the rounds
_SHRINKING, _GROWTH = 0.7, 1.3  # of that, after the round fails or gains
_PATIENCE = 0.6  # effort falls with the discount to this power: a late mistake costs less, but can end the episode
_TAIL_STEPS = 30  # an episode that goes on is credited with so many steps at the usual pay
_LONG_TAIL_STEPS = 60  # and a stretch that is tried, with so many
_RECENT, _REPEATED = 3, 3  # and, if hopeful, so many repeats of its last steps: a better place has not yet paid in full
_MEMORY = 0.95  # how much of the usual pay is kept at each step
_COLLAPSE, _SLUMP = 0.65, 12  # less than this share of the best usual pay, over so many steps, may be a fall
_MOST_TRIES, _STAGES_PER_TRY = 8, 14  # with ample effort, a stretch is planned several times, and the best is kept
_FIRST_PASS, _RETRY_SHARE = 0.7, 0.1  # of the steps that are left; and the least share worth a retry


class _Stage(NamedTuple):
    """Some steps that were taken, with the discounted value so far and the running mean of a step's pay."""

    segment: Segment
    scores: np.ndarray
    rest: np.ndarray  # of the plan
    places: np.ndarray
    total: float
    pay: float
    usual_pay: float


class Planner:
    """Plans one episode.

    Args:
        context: The start and the objective.
        lookahead: The shortest window that can see an ending coming.
        guide: A known episode, whose actions are tried wherever the planner comes near it.
        is_hopeful: Whether the end of a window counts extra. That gathers speed, but costs precision.
        climbs: Whether it follows fitted slopes in place of the best samples. That is far quicker on smooth dynamics.
    """

    def __init__(
        self, context: Context, lookahead: int, guide: Sequence[Action], is_hopeful: bool, climbs: bool
    ) -> None:
        self._context, self._lookahead, self._climbs = context, lookahead, climbs
        self._most_tries = 1 if climbs else _MOST_TRIES  # a climb goes on gaining from more rounds and a longer window
        self._player, self._random = context.player, context.sampler.random
        self._repeats = _REPEATED if is_hopeful else 0
        self._window = 0
        self._cooling = _COARSEST
        self._peak = 0.0  # the best usual pay, in any attempt
        self._stages: list[_Stage] = []
        self._start, self._earlier = context.start, 0  # where this call began, and the stages of earlier calls
        self._guide: tuple[np.ndarray, np.ndarray] | None = None
        self._gentleness = 1.0
        if len(guide):
            shown = context.player.run(context.start, scripted(guide), len(guide), watch=True)
            self._guide = _places(context.start.obs, shown), context.sampler.scores(shown.actions)
            self._gentleness = float(np.clip(_OVER_THE_GUIDE * np.sqrt(np.mean(self._guide[1] ** 2)), _GENTLEST, 1))

    def plan(self, start: Cursor, length: int, steps: int) -> tuple[list[Action], Segment]:
        """Return up to `length` actions from a cursor, and the last segment of them, for about so many steps' work."""
        stop, end = self._player.steps + steps, start.time + length
        if not self._window:
            spare = max(self._effort(steps, length) / self._most_tries, 1)
            self._window = max(min(round(_SHORTEST_WINDOW * spare ** (1 / 3)), _LONGEST_WINDOW), self._lookahead)
        self._start, self._earlier = start, len(self._stages)
        best: list[_Stage] = []
        retries: list[int] = []
        while True:
            fell = self._go_on(end, stop, heeds_falls=True)
            best = max(best or self._stages, self._stages, key=lambda stages: stages[-1].total)[:]
            if not fell or stop - self._player.steps < _RETRY_SHARE * steps:
                break
            self._rewind(retries)
        self._stages = best
        if not self._is_done(end):
            self._go_on(end, stop, heeds_falls=False)
        stages = self._stages[self._earlier :]
        return [action for stage in stages for action in stage.segment.actions], stages[-1].segment

    @property
    def _cursor(self) -> Cursor:
        return self._stages[-1].segment.end if len(self._stages) > self._earlier else self._start

    def _is_done(self, end: int) -> bool:
        return self._stages[-1].segment.is_over or self._cursor.time >= end

    def _go_on(self, end: int, stop: int, heeds_falls: bool) -> bool:
        """Add stages until the episode is over or, if falls are heeded, until one begins. Return whether one did."""
        while True:
            left = end - self._cursor.time
            steps = (_FIRST_PASS if heeds_falls else 1.0) * (stop - self._player.steps)
            tries = 1 if self._player.batched else int(np.clip(self._effort(steps, left), 1, self._most_tries))
            stride = self._stride(steps / tries, left)
            each, before, tried = self._allowance(steps / tries, stride, left), self._stages, []
            for _ in range(tries):
                self._stages = before[:]
                for _ in range(_STAGES_PER_TRY if tries > 1 else 1):
                    self._add_stage(min(stride, end - self._cursor.time), each)
                    if self._is_done(end):
                        break
                tried.append(self._stages)
            self._stages = max(tried, key=self._promise)
            if heeds_falls and self._has_fallen():
                return True
            if self._is_done(end):
                return False

    def _promise(self, stages: list[_Stage]) -> float:
        """Return what some stages have earned, and what going on as they do would."""
        last, objective = stages[-1], self._context.objective
        tail = 0.0 if last.segment.terminated else _LONG_TAIL_STEPS * last.usual_pay
        return last.total + objective.gamma**last.segment.end.time * (tail + objective.nearness(last.segment.end.obs))

    def _effort(self, steps: float, left: int) -> float:
        """Return the work that there is for the next action, as a multiple of what is ample."""
        return self._allowance(steps, 1, left) / self._context.sampler.size / _AMPLE_EFFORT

    def _blank(self) -> np.ndarray:
        return np.zeros((self._window, self._context.sampler.size))

    def _stride(self, steps: float, left: int) -> int:
        """Return how many actions to take from each plan. With little effort, that is most of them."""
        share = _FEWEST_PLANS / max(self._allowance(steps, 1, left), 1.0)
        return min(max(1, round(self._window * np.clip(share, _SHORT_STRIDE, _LONG_STRIDE))), left)

    def _allowance(self, steps: float, stride: int, left: int) -> float:
        """Return how many of the steps may go into choosing the next `stride` of the `left` actions."""
        patience = min(self._context.objective.gamma**_PATIENCE, 1 - 1e-9)
        return steps * (1 - patience**stride) / (1 - patience**left)

    def _improved(self, cursor: Cursor, rest: np.ndarray, steps: float) -> np.ndarray:
        """Return the best plan found for the window that begins at a cursor, given the rest of the last plan."""
        cursor = self._player.redrawn(cursor, int(self._random.integers(2**31)))  # no agent knows the draws to come
        plan, held = (np.pad(rest, [(0, self._window - len(rest)), (0, 0)], mode) for mode in ("constant", "edge"))
        known = [plan, held, *self._recalled(cursor.obs, plan)]
        if (sampler := self._context.sampler).unit < 1:  # the middle of a wide range may be far from doing nothing
            known.append(self._blank() + sampler.scores(sampler.steady))
        values = self._values(cursor, known)
        best, best_value = known[values.argmax()], values.max()
        affordable = max(steps / len(plan) - len(known), _FEWEST_SAMPLES)
        if self._climbs:
            noise = partial(self._noise, smooth_share=_CLIMBING_SMOOTH_SHARE)
            return climbed(best, partial(self._attempt, cursor), noise, affordable, self._context.objective.gamma)
        return self._cross_entropy(cursor, best, best_value, affordable)

    def _cross_entropy(self, cursor: Cursor, best: np.ndarray, best_value: float, affordable: float) -> np.ndarray:
        """Return the best of about so many plans, each drawn round the best of those before it."""
        rounds = round(_ROUNDS_PER_ROOT_SAMPLE * math.sqrt(affordable))
        samples = max(_FEWEST_SAMPLES, int(affordable / rounds) - 1)
        if batched := self._player.batched:  # a batch that is not full takes as long as one that is
            batches = max(1, round(affordable / batched.batch_size))
            rounds = min(rounds, batches)
            samples = max(_FEWEST_SAMPLES, batched.batch_size * (batches // rounds))
        elite = max(2, round(_ELITE_SHARE * samples))
        weights = np.log(elite + 0.5) - np.log(np.arange(1, elite + 1))
        mean = best
        for cooling in self._schedule(rounds):
            before, noise = best_value, self._noise(samples, _SMOOTH_SHARE / max(rounds, 2))
            tried = (mean + cooling * noise).clip(-1, 1)
            plans, values = np.concatenate([[best], tried]), np.append(best_value, self._values(cursor, tried))
            order = np.argsort(-values, kind="stable")
            mean = np.average(plans[order[:elite]], axis=0, weights=weights)
            best, best_value = plans[order[0]], values[order[0]]
            if (value := self._values(cursor, [mean])[0]) > best_value:
                best, best_value = mean, value
            has_failed = best_value == before and np.ptp(values) > 0
            if has_failed:
                mean = best
        self._cooling = float(np.clip(self._cooling * (_SHRINKING if has_failed else _GROWTH), _FINEST, _COARSEST))
        return best

    def _schedule(self, rounds: int) -> list[float]:
        """Return the size of each round's noise. Only the last few go finer than a gait needs."""
        if rounds == 1:
            return [math.sqrt(self._cooling)]
        fine = math.ceil(_FINE_SHARE * rounds)
        return [*np.geomspace(1, _COARSEST, rounds - fine), *np.geomspace(_COARSEST, self._cooling, fine + 1)[1:]]

    def _noise(self, samples: int, smooth_share: float) -> np.ndarray:
        noise = self._random.standard_normal((samples, *self._blank().shape))
        sizes = self._context.sampler.unit ** np.linspace(1, 0, len(noise[::2]), endpoint=False)
        noise[::2] *= self._gentleness * sizes[:, None, None]
        smoothness = np.where(self._random.random((samples, 1)) < smooth_share, _SMOOTH, _ROUGH)
        for time in range(1, self._window):
            noise[:, time] = smoothness * noise[:, time - 1] + np.sqrt(1 - smoothness**2) * noise[:, time]
        return _NOISE * noise * np.linspace(1 - _RAMP, 1 + _RAMP, self._window)[:, None]

    def _recalled(self, obs: Obs, plan: np.ndarray) -> list[np.ndarray]:
        """Return what followed the most similar moment, in the guide and in this episode: gaits repeat."""
        episodes = [self._guide] if self._guide else []
        half = len(plan) // 2
        if sum(len(stage.scores) for stage in self._stages) > len(plan):
            places = np.concatenate([stage.places for stage in self._stages])
            episodes.append((places[:-half], np.concatenate([stage.scores for stage in self._stages])))
        here, found = numbers_of([kept_copy(obs)])[0], []
        for places, scores in episodes:
            gaps = (places - here) / (places.std(axis=0) + 1e-6)
            recalled = np.concatenate([scores[(gaps**2).sum(axis=1).argmin() :][: len(plan)], plan])[: len(plan)]
            found += [recalled, np.concatenate([plan[:half], recalled[half:]])]
        return found

    def _values(self, cursor: Cursor, plans: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        if self._player.batched:
            return self._with_tails(*try_plans(self._context, cursor, np.asarray(plans), recent=_RECENT))
        actions = list(map(self._context.sampler.actions, plans))
        return self._segment_values(self._player.run_each([cursor] * len(plans), actions))

    def _segment_values(self, segments: Sequence[Segment]) -> np.ndarray:
        objective = self._context.objective
        values = np.array([objective.earned(item.rewards) + objective.nearness(item.end.obs) for item in segments])
        lately = np.array([objective.earned(item.rewards[-_RECENT:]) for item in segments])
        return self._with_tails(values, lately, np.array([item.terminated for item in segments]))

    def _with_tails(self, values: np.ndarray, lately: np.ndarray, terminated: np.ndarray) -> np.ndarray:
        tails = _TAIL_STEPS * (self._stages[-1].usual_pay if self._stages else 0.0) + self._repeats * lately
        return values + self._context.objective.gamma**self._window * np.where(terminated, 0.0, tails)

    def _attempt(self, cursor: Cursor, plan: np.ndarray) -> Try:
        """Try a plan, and watch it. Its last step is credited with all that is hoped for afterwards."""
        context, objective = self._context, self._context.objective
        segment = self._player.run(cursor, scripted(context.sampler.actions(plan)), len(plan), watch=True)
        value = self._segment_values([segment])[0]
        pay = np.array([objective.earned([rewards]) for rewards in segment.rewards])
        pay[-1:] += value - objective.earned(segment.rewards)
        return Try(plan, value, _places(cursor.obs, segment)[: len(pay), context.features.policy_columns], pay)

    def _add_stage(self, stride: int, steps: float) -> None:
        """Improve the plan for the next window, and take its first actions."""
        cursor, objective = self._cursor, self._context.objective
        plan = self._improved(cursor, self._stages[-1].rest if self._stages else self._blank(), steps)
        actions = self._context.sampler.actions(plan[:stride])
        segment = self._player.run(cursor, scripted(actions), len(actions), keep=True, watch=True)
        if not segment.actions:  # the env does not work past its limit
            segment = segment._replace(truncated=True)
        total, usual_pay = (self._stages[-1].total, self._stages[-1].usual_pay) if self._stages else (0.0, 0.0)
        earned = objective.earned(segment.rewards)
        pay = earned / max(len(segment.actions), 1)
        usual_pay += 0.0 if segment.terminated else (1 - _MEMORY ** len(segment.actions)) * (pay - usual_pay)
        total += objective.gamma**cursor.time * earned
        taken = len(segment.actions)
        places = _places(cursor.obs, segment)[:taken]
        self._stages.append(_Stage(segment, plan[:taken], plan[stride:], places, total, pay, usual_pay))

    def _has_fallen(self) -> bool:
        """Return whether a stream of pay has just been lost, by an ending or by a collapse."""
        last = self._stages[-1]
        peak = self._peak = max(self._peak, last.usual_pay)
        if peak <= 0 or last.segment.truncated:
            return False
        if last.segment.terminated:
            return self._context.objective.earned(last.segment.rewards[-1:]) < _TAIL_STEPS * peak
        lately = [stage.pay for stage in self._stages if stage.segment.end.time > last.segment.end.time - _SLUMP]
        has_paid = max(stage.usual_pay for stage in self._stages) > _COLLAPSE * peak
        return has_paid and bool(np.mean(lately) < _COLLAPSE * peak)

    def _rewind(self, retries: list[int]) -> None:
        """Go back to before the fall became certain, and further if this is not the first fall there."""
        now = self._cursor.time
        unseen = self._window + (0 if self._stages[-1].segment.terminated else 2 * _SLUMP)  # a slump shows late
        again = sum(abs(now - time) < unseen for time in retries)
        retries.append(now)
        while len(self._stages) > self._earlier and self._cursor.time > now - (1.5 + again / 2) * unseen:
            self._stages.pop()
        if self._stages:
            self._stages[-1] = self._stages[-1]._replace(rest=self._blank())


def _places(first: Obs, segment: Segment) -> np.ndarray:
    """Return the numbers in the observation before each step of a segment."""
    return numbers_of([kept_copy(first), *segment.observations[:-1]])
