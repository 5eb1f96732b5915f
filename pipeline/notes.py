"""Messages about a run's inputs, which hold for as long as those stay the same.

They are strings, so they go wherever other messages go. A plain string is news of one command alone.
"""


class Note(str):
    severity = "info"


class WarningNote(Note):
    severity = "warning"


NOTE_TYPES = {kind.severity: kind for kind in (Note, WarningNote)}


def warning(text: str) -> WarningNote:
    return WarningNote(f"Warning: {text}")
