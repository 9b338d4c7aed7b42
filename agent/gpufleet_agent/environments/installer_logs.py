"""The runs of apt and conda that explain a change, from their own logs."""

import os
import re
import time

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Transaction

_TAIL_BYTES = 256 << 10
_MAX_TRANSACTIONS = 5
_BEARS_ON_GPUS = re.compile(r"nvidia|cuda|cudnn|libcu[a-z]+|linux-(?:image|modules)")
# Anything else on a command line, such as a channel's URL or a proxy option, may hold a secret.
_SAFE_WORD = re.compile(r"-{1,2}[a-z-]+|[A-Za-z][\w.+-]{0,60}(?:[=<>]=?[\w.*+~:,<>=-]{1,40})?")


def apt_transactions(root: str, since: int) -> list[Transaction]:
    found = []
    for entry in _tail(f"{root}/var/log/apt/history.log").split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)", entry, re.MULTILINE))
        try:
            ended = int(time.mktime(time.strptime(fields["End-Date"], "%Y-%m-%d  %H:%M:%S")))
        except (KeyError, ValueError):
            continue
        if ended >= since and _BEARS_ON_GPUS.search(entry):
            user = fields.get("Requested-By", "").partition(" ")[0] or None
            command = _without_secrets(fields.get("Commandline", "apt"))
            found.append(Transaction(tool="apt", time=ended, command=command, user=user))
    return found[-_MAX_TRANSACTIONS:]


def conda_transaction(prefix: str) -> Transaction | None:
    history = f"{prefix}/conda-meta/history"
    commands = re.findall(r"^# cmd: (.*)", _tail(history), re.MULTILINE)
    if not commands:
        return None
    ended = int(files.status(history).st_mtime)
    return Transaction(
        tool="conda", time=ended, command=_without_secrets(commands[-1]), environment=prefix
    )


def _tail(path: str) -> str:
    try:
        with files.open_regular(path) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode("utf-8", "replace")
    except OSError:
        return ""


def _without_secrets(command_line: str) -> str:
    program, *words = command_line[:2000].split() or [""]
    kept = [
        word if _SAFE_WORD.fullmatch(word) else "..."
        for word in [os.path.basename(program), *words]
    ]
    return " ".join(kept)[:300]
