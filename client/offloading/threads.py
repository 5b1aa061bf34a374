"""Single-threaded torch: on small tensors its threads give no speed-up, and their busy-waiting occupies cores."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def use_single_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
