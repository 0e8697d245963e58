"""Turning a flawed bonus into a potential."""
