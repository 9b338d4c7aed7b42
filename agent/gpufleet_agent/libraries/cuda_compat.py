"""The newer libcuda that an image may bring for an older host driver."""

import json
import re
from contextlib import suppress

from gpufleet_agent.libraries.sections import sections
from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import CudaCompat

FOLDER = "/usr/local/cuda/compat"
# .note.cuda.fwd_compatibility, as far as sections' names are read.
_NOTE = b".note.cuda.fwd_c"
_MAX_NOTE_BYTES = 64 << 10


def read_cuda_compat() -> CudaCompat:
    try:
        names = [n for n in files.names_in(FOLDER) if re.fullmatch(r"libcuda\.so(\.\d+){2,3}", n)]
        # NVIDIA's toolkit uses none if there are several.
        if len(names) != 1:
            return CudaCompat(probe=files.absent())
        path, version = f"{FOLDER}/{names[0]}", names[0].removeprefix("libcuda.so.")
        with files.open_regular(path) as file:
            notes = [(at, size) for name, at, size in sections(file) if name.startswith(_NOTE)]
            at, size = notes[0] if notes else (0, 0)
            file.seek(min(at, file.seek(0, 2)))
            note = file.read(min(size, _MAX_NOTE_BYTES))
    except OSError as error:
        return CudaCompat(probe=files.unreadable(error))
    compat = CudaCompat(probe=files.read(), path=path, driver_version=version)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        # The JSON follows the note's header of 12 bytes and NVIDIA's name.
        stated = json.loads(note[note.index(b"{", 12) : note.rindex(b"}") + 1])
        compat.driver_branches.extend(stated["Driver"][:64])
        compat.cuda_version = stated["CUDA Version"][:16]
    return compat
