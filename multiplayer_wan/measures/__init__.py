"""Measures of generated views against real footage and poses. None needs a trained judge."""
