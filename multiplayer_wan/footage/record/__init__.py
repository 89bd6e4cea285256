"""Deathmatch footage from ViZDoom, played by scripted bots."""
