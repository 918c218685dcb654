"""Child processes that never outlive us."""

import ctypes
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gangline.formats.errors import InputError

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


class Child:
    """A child process whose output goes to a log file."""

    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        self.name, self.log = Path(command[0]).name, log
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C reaches us alone, and we stop the children in order
                    preexec_fn=_die_with_parent if _prctl else None,
                )
        except OSError as error:
            raise InputError(f"cannot start {command[0]}: {error.strerror}") from None

    def check(self) -> None:
        """Raises `InputError`, with the end of the log, if the process has exited."""
        if self.process.poll() is not None:
            log_tail = " | ".join(self.log.read_text(errors="replace").strip().splitlines()[-3:])
            raise InputError(f"{self.name} exited with status {self.process.returncode}: {log_tail}")

    def stop(self) -> None:
        """Kills the process. Its data is thrown away, so there is nothing to shut down gracefully."""
        self.process.kill()
        self.process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _die_with_parent() -> None:
    """Asks Linux to kill this child when its parent ends, even if that is by SIGKILL."""
    assert _prctl
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
