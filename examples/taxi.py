"""A well-meant bonus for Taxi. Audit it with `rewardsmith audit examples/taxi.py:shaped`."""

import gymnasium as gym

IN_TAXI = 4


class PickupBonus(gym.Wrapper):
    """Delivering is rare at first, so pay 5 for getting the passenger on board."""

    def step(self, action):
        was_aboard = self.passenger_aboard()
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self.passenger_aboard() and not was_aboard:
            reward += 5
        return obs, reward, terminated, truncated, info

    def passenger_aboard(self):
        _, _, passenger, _ = self.unwrapped.decode(self.unwrapped.s)
        return passenger == IN_TAXI


def shaped():
    return PickupBonus(gym.make("Taxi-v4"))
