"""Makes a run's processes end together, and at once."""

import os
import signal
import threading
import time
from typing import Any

import psutil
from lightning import Callback, Trainer

_PARENT = "YOLOV5_LIT_PARENT"


def end_with_parent() -> None:
    """A rank or a job that we started ends when its starter is killed, and its own children end with it.

    Left alone, a rank would wait for its dead partner, and a job would keep its run locked.
    """
    starter = int(os.environ.get(_PARENT, 0))
    if starter and (starter == os.getppid() or not psutil.pid_exists(starter)):
        threading.Thread(target=_watch, args=[starter], daemon=True).start()
    os.environ[_PARENT] = str(os.getpid())


def _watch(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


class KeepSigterm(Callback):
    """Gives SIGTERM back to whoever had it.

    Lightning's handler ends the run with exit code 0, as if it had finished, and can deadlock DDP. There is nothing to
    save on the way out: a run resumes from its last whole epoch.
    """

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self.on_train_start(trainer, module)
