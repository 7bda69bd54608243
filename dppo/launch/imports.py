"""Makes the import of torch, which is most of a launch's start, about a fifth cheaper."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def permanent_imports() -> Iterator[None]:
    """The garbage collector leaves alone what the block creates: during it, later, and at the exit.

    That also holds for every older object, so only a process that is dppo's own may use this.
    """
    if "torch" in sys.modules:  # a script has called the command, and its objects must stay collectable
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
