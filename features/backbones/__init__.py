"""The networks. Each module has a loader that the table in `features.registry` names."""
