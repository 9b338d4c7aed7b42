"""Reads apt's and conda's logs for the runs that explain a change."""

import os
import re
import time

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Transaction

_TAIL_BYTES = 256 << 10
_MAX_TRANSACTIONS = 5
_GPU_RELATED = re.compile(r"nvidia|cuda|cudnn|libcu[a-z]+|linux-(?:image|modules)")
# Anything else on a command line, such as a channel's URL or a proxy option, may hold a secret.
_SAFE_WORD = re.compile(r"-{1,2}[a-z-]+|[A-Za-z][\w.+-]{0,60}(?:[=<>]=?[\w.*+~:,<>=-]{1,40})?")


def apt_transactions(root: str, since: int) -> list[Transaction]:
    transactions = []
    for entry in _tail(f"{root}/var/log/apt/history.log").split("\n\n"):
        fields = dict(re.findall(r"^([\w-]+): (.*)", entry, re.MULTILINE))
        try:
            ended = int(time.mktime(time.strptime(fields["End-Date"], "%Y-%m-%d  %H:%M:%S")))
        except (KeyError, ValueError):
            continue
        if ended >= since and _GPU_RELATED.search(entry):
            user = fields.get("Requested-By", "").partition(" ")[0] or None
            command = _without_secrets(fields.get("Commandline", "apt"))
            transactions.append(Transaction(tool="apt", time=ended, command=command, user=user))
    return transactions[-_MAX_TRANSACTIONS:]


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
    words.insert(0, os.path.basename(program))
    return " ".join(word if _SAFE_WORD.fullmatch(word) else "..." for word in words)[:300]
