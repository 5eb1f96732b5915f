"""Keeping the model libraries' progress bars and advice off the user's terminal, for one call only."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """For downloading and loading. Errors are still raised."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)  # each library resets its own logger when it is first imported
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hides its progress bars. Its own switch would also reset the caller's choices for the hub's."""
    from transformers.utils.logging import set_tqdm_hook

    previous = set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous)
