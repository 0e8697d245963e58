"""Connections to Gymnasium, Stable-Baselines3 and TRL. Episode boundaries are handled here only."""
