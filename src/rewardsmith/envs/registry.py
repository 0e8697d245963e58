"""The Gymnasium ids of the reference problems. Registering imports none of them."""

import gymnasium as gym

# name: (entry point under rewardsmith.envs, time limit or None where the env ends its own episodes)
_ENVS = {
    "Grid": ("grid:Grid", None),
    "PathGame": ("path_game:PathGame", 100),
    "Bicycle": ("bicycle:Bicycle", 1500),
    "DoorApproach": ("door_approach:DoorApproach", 200),
    "NoisyTV": ("noisy_tv:NoisyTV", None),
    "Playroom": ("playroom:Playroom", None),
    "HungryThirsty": ("hungry_thirsty:HungryThirsty", None),
    "CostlyBandit": ("costly_bandit:CostlyBandit", 10),
    "HazardMaze": ("hazard_maze:HazardMaze", 20),
    "ScrambledArm": ("scrambled_arm:ScrambledArm", 10),
}


def register_envs() -> None:
    """Register each problem as `rewardsmith/<name>-v0`."""
    for name, (entry_point, time_limit) in _ENVS.items():
        gym.register(f"rewardsmith/{name}-v0", f"rewardsmith.envs.{entry_point}", max_episode_steps=time_limit)
