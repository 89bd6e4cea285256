"""Recordings: episodes, tick logs, video in and out."""
