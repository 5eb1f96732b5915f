"""Plan, catalogue, stages as plain functions, their cache, search and the report."""
