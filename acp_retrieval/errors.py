"""The errors whose message is written for the user, and is shown without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake that only the user can mend. The message names the cause and the fix."""


class DownloadError(UserError):
    """Weights could not be fetched. Unlike other user errors, it is worth trying again."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest known name. Empty if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[matches[0]]}'?" if matches else ""


class DataError(Exception):
    """The data cannot be used as given. The message names the cause and the fix."""
