"""`yolov5-lit COMMAND key=value ...`. Nothing heavy is imported until a command needs it."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import ModuleType

from yolov5_lit.cli.help import COMMANDS, OVERVIEW
from yolov5_lit.errors import RunFailedError, UserError, did_you_mean

_INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


def main(words: Sequence[str] | None = None) -> None:
    prepare_process()
    try:
        _dispatch(list(sys.argv[1:] if words is None else words))
    except UserError as error:
        # PyTorch hands on a loader worker's error with that worker's traceback in its text.
        _exit(2, f"error: {str(error).rpartition(f'{type(error).__name__}: ')[2].rstrip()}")
    except RunFailedError as error:
        _exit(1, f"failed: {error}")
    except (PermissionError, FileExistsError, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        _exit(2, f"error: {error.filename}: {error.strerror}.")
    except OSError as error:  # The disk may be full, for example.
        _exit(1, f"failed: {error}")
    except KeyboardInterrupt:
        _exit(130, "Interrupted.")


def prepare_process() -> None:
    """Call it before PyTorch is imported, since that is when OpenMP reads its settings."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A character that the terminal lacks must not end a run.
    # An idle thread of PyTorch spins for milliseconds before it sleeps, on a core that other work may be waiting for.
    # A thirtieth of that still bridges nearly all gaps between two operations.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def _exit(code: int, message: str) -> None:
    print(message, file=sys.stderr)
    sys.exit(code)


def _dispatch(words: list[str]) -> None:
    if not words or words[0] in ("-h", "--help"):
        print(OVERVIEW)
        return
    command = words[0]
    if command not in COMMANDS:
        raise UserError(f"There is no command '{command}'.{did_you_mean(command, COMMANDS)} See yolov5-lit --help.")
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # `--cfg` always resolves the interpolations.
    parser.add_argument("-i", "--info", nargs="?", const="all", choices=_INFO_TOPICS)
    parser.add_argument("-cd", "--config-dir", type=Path)
    try:
        options, settings = parser.parse_known_args(words[1:])
    except argparse.ArgumentError as error:
        raise UserError(f"{error}.") from error
    if options.help:
        print(COMMANDS[command])
        return

    from yolov5_lit.config import composing, outline, overrides, sources
    from yolov5_lit.workflows import messages

    if options.config_dir:
        if not options.config_dir.is_dir():
            raise UserError(f"--config-dir: {options.config_dir} is not a folder.")
        os.environ[sources.USER_CONF] = str(options.config_dir.resolve())
    parsed = overrides.parse(settings, sweep=options.multirun)
    outline.refuse_unknown_keys(command, parsed)
    module = load_command(command)
    messages.show_messages()
    flag = "--cfg" if options.cfg else "--info" if options.info else "-m" if options.multirun else None
    if flag and not hasattr(module, "sweep" if flag == "-m" else "SCHEMA"):
        raise UserError(f"{command} does not take {flag}.")
    if flag == "--cfg":
        from yolov5_lit.cli.printing import print_config

        print_config(getattr(module, "compose", partial(composing.compose_config, command, module.SCHEMA))(parsed))
    elif flag == "--info":
        composing.show_info(options.info, command, module.SCHEMA, parsed)
    else:
        (module.sweep if flag else module.run)(parsed)


def load_command(command: str) -> ModuleType:
    """Imports a command, and tunes the process for it. A Python program's process is its own, and is left as it is."""
    # The imports make a million objects that never die, and that the garbage collector would visit again and again.
    gc.disable()
    module = importlib.import_module(f"yolov5_lit.cli.{command}")
    gc.freeze()
    gc.enable()
    from yolov5_lit import hardware

    hardware.keep_freed_memory()
    return module
