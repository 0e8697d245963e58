"""Find the doorways of a map, turn them into options, and learn a task with and without them."""

import rewardsmith as rs

env = rs.envs.Grid("four_rooms")
world = rs.skills.explore(env)
doorways = rs.skills.find_subgoals(world, count=4)
print("Doorways:", [env.decode(doorway)[:2] for doorway in doorways])

for name, options in {"actions alone": [], "with options": rs.skills.subgoal_options(world, doorways)}.items():
    lives = [rs.skills.OptionLearner(world, options, seed=seed).learn(10_000) for seed in range(20)]
    print(f"{name}: {sum(life.episode_returns.sum() for life in lives) / len(lives):.0f} goals in 10,000 steps")
