"""gpufleet's public Python API. Each call returns what the command of that name prints with --json.

Only the names in `__all__` and `gpufleet.types` are public.
"""

import io
import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

from gpufleet import types
from gpufleet_proto import __version__
from gpufleet_proto.errors import InputError, ServerError

if TYPE_CHECKING:
    from gpufleet._client import Client

__all__ = ["Client", "InputError", "ServerError", "__version__", "check", "explain", "types"]


def check(
    paths: types.Path | Iterable[types.Path] = (),
    *,
    stack: Mapping[str, Any] | types.Path | None = None,
) -> types.CheckResult:
    """Judge the environments at and under `paths`, or with none, all those on this machine.

    A project's file, or its folder if that holds no environment, is judged as if installed.
    Given `stack`, as its keys or as a file, judge that described stack instead.
    """
    from gpufleet._internal import checks
    from gpufleet._internal.inputs.stack_files import read_stack_file
    from gpufleet._internal.settings import configured
    from gpufleet_common.values import as_list
    from gpufleet_proto.as_json import as_plain

    paths = as_list(paths)
    if stack is None:
        host_root = "".join(configured("host-root"))
        result = checks.check_paths(paths, configured("exclude"), host_root)
        return cast(types.CheckResult, as_plain(result.content()))
    if paths:
        raise InputError("Give paths or a described stack, not both.")
    from gpufleet_compat.described.text.formats import parse_stack

    if isinstance(stack, Mapping):
        text = parse_stack(json.dumps(dict(stack), default=str), "The stack")
    else:
        text = read_stack_file(os.fspath(stack))
    return {"verdicts": as_plain(checks.check_stack(text).verdicts)}


def explain(text: str | bytes) -> types.ExplainResult:
    """Explain a log's errors: first what ended the program, then side issues."""
    from gpufleet._internal.inputs.log_files import read_log
    from gpufleet_compat import explanation
    from gpufleet_proto.as_json import as_plain

    content = text.encode(errors="replace") if isinstance(text, str) else text
    return {"findings": as_plain(explanation.explain(read_log(io.BytesIO(content), "The log")))}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import Client on use, since it loads gRPC."""
        if name != "Client":
            raise AttributeError(f"module 'gpufleet' has no attribute '{name}'")
        from gpufleet._client import Client

        return Client
