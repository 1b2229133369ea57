"""Keeps PyTorch's two threads on different cores, so that a training on two cores can share them with other work."""

import ctypes
import os
import sys
import threading
from typing import Any

import torch
from lightning import Callback, Trainer


class SeparateCores(Callback):
    """Binds each of two threads to a core for the length of a batch, and then sets both free again.

    Beside another busy process, Linux often puts both threads on one core. They wait for each other thousands of times
    in a step, and some of these waits spin until the time slice is over, so a step then takes many times as long.

    With more than two threads, OpenMP starts new ones during a step, which would inherit their starter's one core.
    So this does nothing there, nor where the user has set OMP_PROC_BIND.
    """

    def __init__(self) -> None:
        self._cores: set[int] = set()  # This is empty unless the threads are bound.
        self._helper = 0

    def _bind(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.strategy.root_device.type != "cpu" or trainer.world_size > 1 or not _has_a_thread_for_each_core():
            return
        self._cores, self._helper = os.sched_getaffinity(0), _second_thread()
        own = {ctypes.CDLL(None).sched_getcpu()}
        os.sched_setaffinity(0, own)
        os.sched_setaffinity(self._helper, self._cores - own)

    def _free(self, *_: Any, **__: Any) -> None:
        if self._cores:
            for thread in (0, self._helper):
                os.sched_setaffinity(thread, self._cores)
            self._cores = set()

    on_train_batch_start = on_validation_batch_start = _bind
    on_train_batch_end = on_validation_batch_end = on_exception = _free


def _has_a_thread_for_each_core() -> bool:
    if sys.platform != "linux" or "OMP_PROC_BIND" in os.environ or not hasattr(ctypes.CDLL(None), "GOMP_parallel"):
        return False
    return torch.get_num_threads() == len(os.sched_getaffinity(0)) == 2


def _second_thread() -> int:
    """Gives the id of OpenMP's other thread, by running what a compiler makes of `#pragma omp parallel`."""
    threads = set()
    note_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: threads.add(threading.get_native_id()))
    ctypes.CDLL(None).GOMP_parallel(note_thread, None, 2, 0)
    return max(threads - {threading.get_native_id()}, default=0)
