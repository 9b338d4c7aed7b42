"""Which GPUs CUDA_VISIBLE_DEVICES leaves to a job."""

import os
import re
import sys
from collections.abc import Mapping, Sequence

from gpufleet_proto.facts_pb2 import Gpu
from gpufleet_proto.verdicts_pb2 import Verdict

_SECONDS = 30
_LIST_DEVICES = """
import ctypes, os
cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
count, device, address = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))
for index in range(count.value):
    cuda.cuDeviceGet(ctypes.byref(device), index)
    cuda.cuDeviceGetPCIBusId(address, 32, device)
    print(address.value.decode().lower())
"""


def on_visible_gpus(
    verdicts: Sequence[Verdict], gpus: Sequence[Gpu], variables: Mapping[str, str]
) -> list[Verdict]:
    """Return the verdicts on the GPUs that a job would see. If it sees none, they all say so."""
    value = variables.get("CUDA_VISIBLE_DEVICES")
    results = {(v.environment, v.framework, v.status) for v in verdicts}
    if not value or len(results) == len({result[:2] for result in results}):
        return list(verdicts)
    listed = sorted((gpu for gpu in gpus if gpu.listed_by_nvml), key=lambda gpu: gpu.pci_address)
    if re.search(r"(?:^|,)\s*\d", value) and variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        order = _cuda_order(variables)
        listed.sort(key=lambda gpu: [*order, gpu.pci_address].index(gpu.pci_address))
    chosen: list[Gpu] = []
    for entry in map(str.strip, value.split(",")):
        if entry.startswith("MIG-"):
            matching = [gpu for gpu in listed if gpu.mig_enabled]
        elif index := re.match(r"\+?[0-9]{1,9}", entry):
            matching = listed[int(index[0]) :][:1]
        else:
            matching = [gpu for gpu in listed if entry[:4] == "GPU-" and gpu.uuid.startswith(entry)]
        # CUDA stops reading at the first entry that names no device.
        if not matching:
            break
        chosen += matching
    ids = {gpu.pci_address or gpu.uuid for gpu in chosen}
    return [verdict for verdict in verdicts if verdict.gpu_id in ids] or list(verdicts)


def _cuda_order(variables: Mapping[str, str]) -> list[str]:
    """Return the PCI addresses as CUDA numbers them: the fastest first, by a guess of its own."""
    import subprocess

    own = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    own["CUDA_DEVICE_ORDER"] = variables.get("CUDA_DEVICE_ORDER", "FASTEST_FIRST")
    command = [sys.executable, "-I", "-S", "-c", _LIST_DEVICES]
    try:
        done = subprocess.run(
            command, env=own, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return []
    return done.stdout.decode().split()
