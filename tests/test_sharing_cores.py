"""What lets a training share its cores with other work, and that it leaves the user's own settings alone."""

import os
import sys
import threading

import psutil
import pytest
import torch
from lightning import Callback

from tests.helpers import run_process
from yolov5_lit import compose
from yolov5_lit.workflows.training import Training


def bound_threads():
    cores = {thread.id: os.sched_getaffinity(thread.id) for thread in psutil.Process().threads()}
    return {thread: own for thread, own in cores.items() if len(own) == 1}


class Witness(Callback):
    def __init__(self, fails=False):
        self.in_steps, self.between_steps, self.fails = [], [], fails

    def on_train_batch_start(self, *_):
        self.between_steps.append(bound_threads())

    def on_before_backward(self, *_):
        self.in_steps.append(bound_threads())
        if self.fails:
            raise ZeroDivisionError


@pytest.fixture
def two_cores(tiny):
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs Linux and two cores")
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    os.sched_setaffinity(0, sorted(cores)[:2])
    torch.set_num_threads(2)
    yield compose(*tiny, "trainer.max_epochs=1", "trainer.limit_train_batches=2", "trainer.limit_val_batches=1")
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(threads)


def test_two_threads_have_a_core_each_during_a_step_and_only_then(two_cores):
    Training(two_cores, callbacks=[witness := Witness()]).run()
    for bound in witness.in_steps:
        assert threading.get_native_id() in bound and len(bound) == len(set.union(*bound.values())) == 2
    assert len(witness.in_steps) == 2 and witness.between_steps == [{}, {}] and not bound_threads()


def test_an_error_in_a_step_sets_the_threads_free(two_cores):
    with pytest.raises(ZeroDivisionError):
        Training(two_cores, callbacks=[witness := Witness(fails=True)]).run()
    assert witness.in_steps[0] and not bound_threads()


def test_a_users_own_binding_is_left_alone(two_cores, monkeypatch):
    monkeypatch.setenv("OMP_PROC_BIND", "false")
    with pytest.raises(ZeroDivisionError):
        Training(two_cores, callbacks=[witness := Witness(fails=True)]).run()
    assert witness.in_steps == [{}]


@pytest.mark.skipif(sys.platform != "linux", reason="Only PyTorch for Linux has GNU's OpenMP.")
@pytest.mark.parametrize(
    ("variables", "spins"), [({}, 10000), pytest.param({"OMP_WAIT_POLICY": "passive"}, 0, marks=pytest.mark.exhaustive)]
)
def test_the_command_line_shortens_openmps_spinning_unless_the_user_has_chosen(variables, spins):
    others = {name: value for name, value in os.environ.items() if name not in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY")}
    # OpenMP prints its settings when it is loaded.
    script = "import os; os.dup2(1, 2); from yolov5_lit.cli.main import main; main(['predict', '--cfg', 'job'])"
    shown = run_process([sys.executable, "-c", script], env=others | variables | {"OMP_DISPLAY_ENV": "verbose"})
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
