"""Proposes edits and their weights, from the episodes that are known."""
