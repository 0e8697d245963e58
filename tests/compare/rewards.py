"""A small maze, with a sparse reward and a flawed one, for the comparison tests."""

import gymnasium as gym

import rewardsmith as rs
from rewardsmith.envs import Grid, open_map

SIZE = 5


def distance(state):
    return 2 * (SIZE - 1) - state // SIZE - state % SIZE


def closer(obs, action, next_obs):
    return 0.5 * (distance(next_obs) < distance(obs))


def sparse():
    return gym.wrappers.TimeLimit(Grid(open_map(SIZE)), 30)


def flawed():
    return rs.shape(sparse(), closer)


def potential():
    return rs.Potential(lambda state: 0.99 ** distance(state), gamma=0.99)
