"""The choices that `ziggs-tune` measured for operations that have no schedule."""

import os

from ._native import native


def use_tuning(path: str | os.PathLike[str] | None) -> None:
    """Lets `decode` and dynamic masks follow a file from `ziggs-tune --decode` or `--dynamic`, in the whole process.

    What the file lacks keeps its default, and None returns to the defaults. A CUDA graph keeps what it captured.
    """
    native.use_tuning("" if path is None else os.path.abspath(path))
