"""The error that a user's data or settings can cause."""


class DataError(Exception):
    """The data cannot be used as given. The message names the cause and the fix."""
