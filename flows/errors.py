"""Which exceptions are the user's to mend, and what to tell them. The rest keep their traceback."""

import errno
import os
import re

from acp_retrieval.errors import DataError, UserError

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_GPU_FAULT = re.compile(r"CUDA error|cuDNN error|CUBLAS_STATUS|CUDNN_STATUS|MPS backend")


def explain(error: BaseException) -> str | None:
    if isinstance(error, UserError | DataError):
        return str(error)
    if reason := _lack_of_space(error):
        return (
            f"Cannot write: {reason}. Free some space (`acp clean` may help) and run the same command again. "
            "Finished work is kept."
        )
    if isinstance(error, MemoryError):
        return "Out of memory. Close other programs and run the same command again. Finished work is kept."
    if isinstance(error, RuntimeError) and _GPU_FAULT.search(cause := str(error).strip().partition("\n")[0]):
        return (
            f"The GPU failed ({cause}). Run the command again, or set `device: cpu`. Finished work is kept."
        )
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}."
    return None


def _lack_of_space(error: BaseException | None) -> str | None:
    # By text, because HDF5 and safetensors wrap the system's message in exceptions of their own.
    while error is not None:
        for reason in map(os.strerror, _NO_SPACE):
            if reason in str(error):
                return reason.lower()
        error = error.__cause__ or error.__context__
    return None
