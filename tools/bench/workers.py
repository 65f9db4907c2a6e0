"""A process for each case, so that cases compile side by side, and one that fails or hangs takes no other with it."""

import gc
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing import forkserver
from multiprocessing.connection import wait
from typing import Any

import torch

Job = tuple[Any, ...]


def worker_context() -> Any:
    """Workers share the slow imports, which must not start CUDA before the fork."""
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._inductor.compile_fx", "torch._inductor.choices", "ziggs"])
    forkserver.ensure_running()
    return context


def work(measure: Callable[..., None], job: Job) -> None:
    os.nice(10)
    gc.freeze()  # Collections while compiling then pass over what the imports made.
    torch.set_num_threads(1)
    torch.autograd.set_multithreading_enabled(False)  # Another thread would not share the lock holder's priority.
    measure(*job)


def finished_jobs(
    context: Any,
    measure: Callable[..., None],
    waiting: deque[Job],
    most: int,
    meanwhile: Callable[[], None] | None = None,
) -> Iterator[Job]:
    """Yields each job as its process ends. The caller may add to `waiting`. `meanwhile` runs beside the first."""
    running: dict[Any, tuple[Any, Job]] = {}
    while waiting or running:
        while waiting and len(running) < most:
            job = waiting.popleft()
            worker = context.Process(target=work, args=(measure, job), daemon=True)
            worker.start()
            running[worker.sentinel] = worker, job
        if meanwhile:
            meanwhile()
            meanwhile = None
        for worker, job in map(running.pop, wait(running)):
            worker.join()
            yield job
