"""The flows' names and parameters, for callers that must not wait for Prefect to load."""

from collections.abc import Sequence

EXTRACT_FLOW = "extract-features"
TRAIN_FLOW = "train-adapt"
INDEX_FLOW = "index-new-files"
ENTRYPOINTS = {
    f"acp_retrieval.{flow.replace('-', '_')}": flow for flow in (EXTRACT_FLOW, TRAIN_FLOW, INDEX_FLOW)
}


def as_list(value: Sequence[str] | str | None) -> list[str]:
    """Lets `-p force=train` and `force="train"` stand for a list of one."""
    return [value] if isinstance(value, str) else list(value or ())
