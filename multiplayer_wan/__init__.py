"""Multiplayer video world models on Wan2.2."""
