"""Keeping the model libraries' progress bars and advice off the user's terminal."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """For downloading and loading. Errors are still raised."""
    from huggingface_hub.utils import disable_progress_bars

    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)  # each library resets its own logger when it is first imported
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            disable_progress_bars()
            yield
    finally:
        logging.disable(previous)
