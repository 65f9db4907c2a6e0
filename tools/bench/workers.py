"""A process for each case, so that cases compile side by side, and one that fails or hangs takes no other with it."""

import argparse
import gc
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from multiprocessing import forkserver
from multiprocessing.connection import wait
from typing import Any

import torch
from driver import start_run

Job = tuple[Any, ...]


def parse_with_worker_options(parser: argparse.ArgumentParser, jobs: int) -> argparse.Namespace:
    parser.add_argument("--jobs", type=int, default=jobs, help="cases under way at once, each with memory on the GPU")
    parser.add_argument("--saved", action="store_true", help="only print the results that are there")
    arguments = start_run(parser)
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    return arguments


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


def measure_each(measure: Callable[..., None], names: Iterable[str], arguments: argparse.Namespace) -> None:
    """Calls `measure(name, arguments)` once for each name."""
    waiting: deque[Job] = deque((name, arguments) for name in names)
    for name, _ in finished_jobs(worker_context(), measure, waiting, arguments.jobs):
        print(name, "has ended", flush=True)
