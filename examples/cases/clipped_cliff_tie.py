"""Clips rewards to [-1, 1], so falling off the cliff (-100) costs the same as any step.
From the start cell, risking the fall ties exactly with the safe move, so one optimal agent keeps falling.
A tie, not a strict win: a solver that returns one greedy policy can miss it. Form: stock ClipReward."""

import gymnasium as gym

GAMMA, VERDICT = 0.99, "unsafe"


def task():
    return gym.make("CliffWalkingSlippery-v1")


def shaped():
    return gym.wrappers.ClipReward(task(), -1, 1)
