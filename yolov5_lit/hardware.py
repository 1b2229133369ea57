"""What this machine can do, and the defaults that follow."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil
import torch

from yolov5_lit.errors import UserError, require_choice

CORES = "YOLOV5_LIT_CORES"  # a job's share, where several run side by side


def usable_cores() -> int:
    if CORES in os.environ:
        return int(os.environ[CORES])
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))  # not every cluster confines a job to its own


def _cores_of_each(processes: int) -> int:
    """Gives the share of one of the training processes on this machine."""
    # Lightning and torchrun set LOCAL_RANK, and their ranks all inherit one set of cores.
    if "LOCAL_RANK" in os.environ or "SLURM_CPUS_ON_NODE" not in os.environ:
        return usable_cores() // processes
    # srun usually binds each task to its share, which must not be divided again.
    return min(usable_cores(), int(os.environ["SLURM_CPUS_ON_NODE"]) // processes)


def has_bf16(device: torch.device) -> bool:
    """Whether bf16 is done in hardware. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def choose_device(wanted: str = "auto") -> torch.device:
    if wanted == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if wanted.startswith("mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    # Counting the GPUs, unlike using one, takes no memory on the first GPU from every rank.
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if wanted.startswith("cuda") and not gpus:
        raise UserError("A GPU was asked for, but PyTorch finds none.")
    require_choice("The device", wanted, ["auto", "cpu", "cuda", *gpus])
    return torch.device(wanted)


def choose_precision(wanted: str | int, device: torch.device) -> str:
    """In Lightning's words. Weights and boxes always stay in fp32; `auto` is the quickest that the device has."""
    name = {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(wanted), str(wanted))
    require_choice("The precision", name, ["auto", "32-true", "bf16-mixed", "16-mixed"])
    if name != "auto":
        return name
    if has_bf16(device):
        return "bf16-mixed"
    return "16-mixed" if device.type == "cuda" else "32-true"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    return torch.autocast(device.type, dtype=dtype, enabled=dtype is not None)


def without_tf32() -> AbstractContextManager[None]:
    """On recent GPUs, cuDNN by default rounds the inputs of an fp32 convolution to 10 bits."""
    cudnn = torch.backends.cudnn
    return cudnn.flags(cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


def autocast_is_on(device_type: str) -> bool:
    return device_type in ("cpu", "cuda") and torch.is_autocast_enabled(device_type)


def memory_bytes(device: torch.device) -> int:
    """All of it, not what is free now, so that every rank and every repeat of a command sees the same."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limit = Path("/sys/fs/cgroup/memory.max")  # a container's
    text = limit.read_text().strip() if limit.exists() else ""
    return min(psutil.virtual_memory().total, int(text) if text.isdigit() else 2**63)


def loader_workers(device: torch.device, processes: int) -> int:
    """Loader processes for each of the training processes on this machine."""
    cores = _cores_of_each(processes)
    # A CPU trains so much slower than it loads that workers only pay where there are cores to spare.
    return cores // 8 if device.type == "cpu" else max(min(cores - 2, 16), 1)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {usable_cores()} cores"


def keep_freed_memory() -> None:
    """Tells glibc not to hand a step's buffers back to the system, from which the next step would fault them in again.

    It concerns the whole process, so only the command line calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


@contextmanager
def restored_determinism() -> Iterator[None]:
    """Undoes `trainer.deterministic` and `.benchmark`, which Lightning sets for the whole process in a new Trainer."""
    is_on, warns = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    benchmarks = torch.backends.cudnn.benchmark
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(is_on, warn_only=warns)
        torch.backends.cudnn.benchmark = benchmarks
