"""The config file: its keys, its YAML, its presets and the messages about it."""
