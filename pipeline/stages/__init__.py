"""The stages, as plain functions. pipeline/workflow.py puts them in order."""
