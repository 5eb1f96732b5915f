"""The errors that the pipeline raises for the user, gathered for whatever runs it."""

from features.errors import DownloadError, UserError
from models.errors import DataError

__all__ = ["DataError", "DownloadError", "UserError"]
