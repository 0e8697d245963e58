"""Solve "a goal that both tasks want" from the two solved tasks, and see how good the first guess is."""

import numpy as np

import rewardsmith as rs
from rewardsmith.envs import Grid

grid = Grid("G.......G\n..##.##..\n.........\n....G....", slip=0.1)
mdp = grid.model()
top_left, top_right, bottom = np.flatnonzero(grid.layout.cells == "G")


def paying(*goals):
    return np.where(mdp.terminated, np.where(np.isin(mdp.next_states, goals), 1.0, -1.0), 0.0)


both = rs.compose(mdp, [paying(top_left, bottom), paying(top_right, bottom)], f=np.minimum, gamma=0.95, beta=50.0)
zero_shot = rs.tabular.evaluate(both.mdp, both.zero_shot_policy, gamma=0.95, beta=50.0)
print(f"value of the zero-shot policy: {mdp.start @ zero_shot:.4f}")
print(f"value after the correction:    {mdp.start @ both.values:.4f}")
print(f"largest correction: {np.abs(both.correction).max():.4f}, bounded by {both.zero_shot_error_bound:.4f}")
