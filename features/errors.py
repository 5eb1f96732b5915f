"""Errors whose message is written for the user and is shown without a traceback."""


class UserError(Exception):
    """A mistake that only the user can mend. The message names the cause and the fix."""


class DownloadError(UserError):
    """Weights could not be fetched. Unlike other user errors, it is worth trying again."""
