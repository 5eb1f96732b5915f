"""Scoring a model on the evaluation captions, for the evaluate stage and `acp compare`."""
