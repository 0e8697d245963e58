"""Finding the behaviour that games a reward, explaining it, and repairing the reward."""
