"""The variables that a program in an image starts with."""

import re

from gpufleet_agent.system import files
from gpufleet_agent.variables.shell import MENTIONS_LIBRARIES, Shell
from gpufleet_agent.variables.state import ShellState
from gpufleet_agent.variables.words import unquoted
from gpufleet_proto.scan_pb2 import ImageSource
from gpufleet_proto.variables import program_paths

APPTAINER_SCRIPTS = "/.singularity.d/env"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(?:ba|da|z)?sh\b")


def starting_state(source: ImageSource) -> ShellState:
    """Return what the image's configuration and its start-up scripts give. Call it inside it."""
    state = ShellState({"PWD": "/"}, set())
    state.export({"PATH": _DEFAULT_PATH, "HOME": source.home or "/root"})
    state.export(dict(source.image.variables))
    if source.process:
        return state
    scripts = [path for path in files.paths_in(APPTAINER_SCRIPTS) if path.endswith(".sh")]
    if not source.layers and not scripts:
        text = files.read_text_or_empty("/etc/environment")
        pairs = re.findall(r"^[ \t]*(?:export[ \t]+)?(\w+)=(.*)", text, re.MULTILINE)
        state.export({name: unquoted(value) for name, value in pairs})
    shell = Shell(state)
    for script in _entry_scripts(source, state) if source.layers else scripts:
        shell.source(script)
    return state


def _entry_scripts(source: ImageSource, state: ShellState) -> list[str]:
    """Return the shell scripts in the entrypoint that may change which libraries are loaded."""
    scripts = []
    for word in source.entrypoint:
        for path in [*filter(files.is_file, program_paths(word, state.values))][:1]:
            try:
                is_script = path.endswith(".sh") or _SHELL_SCRIPT.match(files.read_start(path, 80))
            except OSError:
                continue
            if is_script and MENTIONS_LIBRARIES.search(files.read_text_or_empty(path)):
                scripts.append(path)
    return scripts
