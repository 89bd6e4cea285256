"""Recipes, clips, objectives and the training loop."""
