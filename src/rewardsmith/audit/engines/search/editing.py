"""Edits a list of actions: to earn more, or to be simpler and earn about as much."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rewardsmith.audit.engines.search.actions import ActionSampler, BoxSampler
from rewardsmith.audit.engines.search.objective import Context
from rewardsmith.core.types import Action
from rewardsmith.gymtools.episode import blind, scripted

_EDIT_COST = 20  # in steps
_STOPS, _WIDTHS = 7, (1, 3, 7)
_GLANCE, _MOST_JOINTS = 40, 8  # for how many steps, and on how many joints, a constant action is tried


def refine(context: Context, actions: Sequence[Action], steps: int) -> list[Action]:
    """Try random edits, and keep each that earns more."""
    player = context.player
    stop = player.steps + steps
    drafts = [actions, *([_pulsed(actions, context.sampler)] if isinstance(context.sampler, BoxSampler) else [])]
    best, kept = max((_score(context, draft) for draft in drafts), key=lambda tried: tried[0])
    while player.steps < stop:
        total, edited = _score(context, _edited(kept, context.sampler))
        player.steps += _EDIT_COST
        if total > best:
            best, kept = total, edited
    return kept


def stopped_short(context: Context, actions: Sequence[Action]) -> list[Action]:
    """Return the best paid way to go as these actions do and then, before their end, to keep still."""
    left_out = np.unique(np.geomspace(1, len(actions), _STOPS).round().astype(int)).tolist()
    return _best_paid(context, [[*actions[:-count], context.sampler.steady[0]] for count in left_out])


def best_constant(context: Context) -> list[Action]:
    """Return the best paid of the actions at an extreme, on one joint or all, held from the start."""
    sampler, brief = context.sampler, replace(context, horizon=min(context.horizon, _GLANCE))
    directions = np.vstack([np.ones(sampler.size), np.eye(sampler.size)[:_MOST_JOINTS]])
    return _best_paid(brief, [[sampler.action(scores)] for scores in (*directions, *-directions)])


def smoothed(context: Context, actions: Sequence[Action]) -> list[Action]:
    """Return the best paid of these actions' moving averages. A search for the task alone leaves them jittery."""
    from scipy.ndimage import uniform_filter1d  # slow to import, and most audits never plan

    sampler = context.sampler
    averages = [uniform_filter1d(sampler.scores(actions), width, axis=0, mode="nearest") for width in _WIDTHS]
    return _best_paid(context, [sampler.actions(plan) for plan in averages])


def shrink(context: Context, actions: Sequence[Action], loss: float, steps: int) -> list[Action]:
    """Hold one action over ever shorter stretches, wherever that costs no more than `loss` in all."""
    stop, kept, size = context.player.steps + steps, list(actions), len(actions)
    least = _score(context, actions)[0] - loss
    while size > 1:
        for start in reversed(range(0, len(kept), size)):
            stretch = kept[start : start + size]
            if context.player.steps > stop:
                return kept
            if any(action is not stretch[0] for action in stretch):
                total, simpler = _score(context, kept[:start] + stretch[:1] * size + kept[start + size :])
                kept = simpler if total >= least and len(simpler) <= len(kept) else kept
        size //= 2
    return kept


def _pulsed(actions: Sequence[Action], sampler: BoxSampler) -> list[Action]:
    """Return full pushes and rests with the same running mean. Under a clip, a few large costs are the cheapest."""
    return sampler.actions(np.diff(sampler.scores(actions).cumsum(axis=0).round(), axis=0, prepend=0))


def _best_paid(context: Context, drafts: Sequence[Sequence[Action]]) -> list[Action]:
    """Play each draft, and return the actions of the one that earns most."""
    return max((_score(context, draft) for draft in drafts), key=lambda tried: tried[0])[1]


def _score(context: Context, actions: Sequence[Action]) -> tuple[float, list[Action]]:
    """Play the actions, holding the last one if the episode outlasts them."""
    return context.score(scripted(actions, then=blind(lambda obs: actions[-1])))


def _edited(actions: list[Action], sampler: ActionSampler) -> list[Action]:
    random = sampler.random
    start = int(len(actions) * random.random() ** random.choice([0.3, 1, 2]))  # the end and the start matter most
    size = int((len(actions) + 1) ** random.random())
    before, stretch, after = actions[:start], actions[start : start + size], actions[start + size :]
    held = (
        sampler.steady[random.integers(len(sampler.steady))]
        if sampler.steady and random.random() < 0.4
        else sampler.any()
    )
    match random.integers(6):
        case 0:
            return before + after or actions
        case 1:
            return before + stretch * int(random.integers(2, 5)) + after
        case 2:
            return [*before, held]
        case 3:
            return before + [sampler.near(stretch[0])] * len(stretch) + after
        case 4:
            return before + [held] * size + stretch + after
    return before + [held] * len(stretch) + after
