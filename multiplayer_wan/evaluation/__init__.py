"""Scores a checkpoint on held-out footage, and reports the scores."""
