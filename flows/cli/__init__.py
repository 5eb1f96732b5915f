"""The `acp` command, and all wording for the terminal."""
