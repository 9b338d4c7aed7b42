"""Follows the `set` lines of the batch files that activation runs, without running them."""

import ntpath
import re
from dataclasses import dataclass, field

from gpufleet_agent.system import files
from gpufleet_proto.variables import UNKNOWABLE

MAX_VALUE_LENGTH = 32_767
MAX_SCRIPT_BYTES = 256 << 10
MAX_STEPS = 20_000
MAX_NESTING = 8
GPU_RELATED = re.compile(r"cuda|cudnn|nvidia|zlib|XLA_|TF_|JAX_|PYTHON(?:PATH|[NU])", re.I)

_SET = re.compile(r'set\s+(?:"([^="]+)=(.*)"[^"]*|([^="/][^=]*)=(.*))', re.I)
_IF = re.compile(
    r'if\s+(/i\s+)?(not\s+)?(?:(exist|defined)\s+("[^"]*"|\S+)'
    r'|("[^"]*"|[^\s="]+)\s*==\s*("[^"]*"|\S+))\s*(.*)',
    re.I,
)
_CALL = re.compile(r'call\s+"?([^"]+\.(?:bat|cmd))"?', re.I)
_ELSE = re.compile(r"\)\s*else\s*\(", re.I)


def expanded(text: str, values: dict[str, str], *, drops_unknown: bool = False) -> str:
    """Expand %NAME%. A batch file drops an unset variable; the registry leaves it as written."""
    pieces, length = [], 0
    for index, piece in enumerate(re.split(r"%([^%;\\]+)%", text)):
        if index % 2:
            piece = values.get(piece.upper(), "" if drops_unknown else f"%{piece}%")
        pieces.append(piece)
        if (length := length + len(piece)) > MAX_VALUE_LENGTH:
            return UNKNOWABLE
    return "".join(pieces)


@dataclass
class Batch:
    # Keyed by upper-case name.
    values: dict[str, str]
    doubts: list[str] = field(default_factory=list)
    _steps: int = 0

    def follow(self, path: str, depth: int = 0) -> None:
        try:
            lines = (files.read_text(path, MAX_SCRIPT_BYTES) or "").splitlines()
        except OSError as error:
            return self.lose_track(files.reason(error))
        # For each open bracket, whether what is inside it runs; None if unknown.
        blocks: list[bool | None] = []
        for number, raw_line in enumerate(lines, 1):
            self._steps += 1
            if self._steps > MAX_STEPS or depth > MAX_NESTING or len(blocks) > MAX_NESTING:
                return self.lose_track(f"{path} is too long or too deep to follow")
            line = raw_line.lstrip("@ \t").replace("%~dp0", ntpath.dirname(path) + "\\")
            if line.startswith(")") and blocks:
                ran = blocks.pop()
                if line.rstrip().endswith("("):
                    blocks.append(not ran if ran is not None and _ELSE.match(line) else None)
            elif not re.match(r"rem\b|::|echo\b", line, re.I):
                line = expanded(line, self.values, drops_unknown=True)
                runs, command = self._condition(line)
                if command.strip() == "(" or (command.endswith("(") and not _SET.match(command)):
                    blocks.append(runs if command.strip() == "(" else None)
                elif False not in (*blocks, runs):
                    is_certain = None not in (*blocks, runs)
                    if is_certain and re.match(r"exit\b|goto\s+:eof", command, re.I):
                        return None
                    if not (is_certain and self._run(command, depth)) and _may_matter(command):
                        self.lose_track(f"line {number} of {path} cannot be followed")
        return None

    def lose_track(self, reason: str) -> None:
        self.doubts.append(reason)
        if not self.values.get("PATH", "").startswith(UNKNOWABLE):
            self.values["PATH"] = f"{UNKNOWABLE};{self.values.get('PATH', '')}"

    def _condition(self, line: str) -> tuple[bool | None, str]:
        test = _IF.fullmatch(line)
        if not test:
            return True, line
        any_case, negated, kind, subject, left, right, command = test.groups()
        if command.startswith("(") and command.rstrip().endswith(")"):
            command = command.rstrip()[1:-1].strip()
        if UNKNOWABLE in line[: test.start(7)]:
            return None, command
        if not kind:
            holds = left.lower() == right.lower() if any_case else left == right
        elif kind.lower() == "defined":
            holds = subject.upper() in self.values
        elif ntpath.isabs(subject := subject.strip('"')):
            holds = files.exists(subject)
        else:
            return None, command
        return holds != bool(negated), command

    def _run(self, command: str, depth: int) -> bool:
        if assignment := _SET.fullmatch(command):
            name, value = assignment.group(1, 2) if assignment[1] else assignment.group(3, 4)
            self.values[name.upper()] = value
            if not value:
                del self.values[name.upper()]
        elif (call := _CALL.fullmatch(command.strip())) and ntpath.isabs(call[1]):
            self.follow(ntpath.normpath(call[1]), depth + 1)
        else:
            return False
        return True


def _may_matter(command: str) -> bool:
    changes_path = re.search(r'\bset\s+"?path=|\bcall\s|^path[\s=]', command, re.I)
    return bool(changes_path and GPU_RELATED.search(command))
