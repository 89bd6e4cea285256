"""The game as numbers: its description, player states, cameras and groups."""
