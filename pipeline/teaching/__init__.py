"""The user's own captions of the target: where they are kept, and which items they describe."""
