"""The errors that the pipeline raises for the user, gathered for whatever runs it."""

from acp_retrieval.features.errors import DownloadError, UserError
from acp_retrieval.models.errors import DataError

__all__ = ["DataError", "DownloadError", "UserError"]
