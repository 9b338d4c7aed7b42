"""Becomes a command, leaving no trace of Python or gpufleet in its variables or signals."""

import errno
import os
import signal
import sys
from collections.abc import Sequence

if sys.platform == "win32":

    def variables_at_start() -> dict[str, str]:
        import nt

        # os.environ is a copy of this, which has since been added to.
        return {name.upper(): value for name, value in vars(nt)["environ"].items()}

    def become(program: str, words: Sequence[str], variables: dict[str, str]) -> int:
        """Run the command and return its exit status. Windows has no exec."""
        import subprocess

        import win32api
        import win32job

        # The console sends Ctrl+C and Ctrl+Break to the command too, which decides.
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        # Whoever ends this process ends the command, but not what the command leaves running.
        job = win32job.CreateJobObject(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] = (
            win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            | win32job.JOB_OBJECT_LIMIT_SILENT_BREAKAWAY_OK
        )
        win32job.SetInformationJobObject(job, kind, limits)
        with subprocess.Popen([program, *words[1:]], env=variables) as process:
            try:
                win32job.AssignProcessToJobObject(job, vars(process)["_handle"])
            except win32api.error:
                process.poll()  # It has ended already.
        # sys.exit takes a signed number, and a crash's status has its top bit set.
        return process.returncode - (1 << 32 if process.returncode >> 31 else 0)

else:

    def variables_at_start() -> dict[str, str]:
        """Return the variables as they were given. Python itself may add LC_CTYPE."""
        try:
            with open("/proc/self/environ", "rb") as file:
                entries = os.fsdecode(file.read()).split("\0")
        except OSError:
            return dict(os.environ)
        pairs = (entry.partition("=") for entry in entries)
        return {name: value for name, equals, value in pairs if name and equals}

    def become(program: str, words: Sequence[str], variables: dict[str, str]) -> int:
        # Python ignores these, and a program inherits that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        try:
            os.execve(program, list(words), variables)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise OSError(error.errno, error.strerror, words[0]) from None
        # As a shell does with a script that has no #! line.
        os.execve("/bin/sh", ["sh", program, *words[1:]], variables)
