"""Training on several rewards, over seeds, and scoring each on the task."""
