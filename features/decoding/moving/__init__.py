"""Readers of videos and animations."""
