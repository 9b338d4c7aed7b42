"""`plan` for the safe drivers of 12 hosts that each have 15 real environments.

The environments are installed with uv and read by the agent's code. The hosts are the varied
fleet's first 12, which have several cards and drivers. Each host's copy of an environment lies in
another home and has its own patch version of NumPy. The plan is the first after a restart, and the
server's CPU is compared with that of `import tensorflow`.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.figures import Figure
from benchmarks.fleet.kept import loaded_fleet
from benchmarks.fleet.rig import running_rig
from benchmarks.homes import TENSORFLOW, installed, tensorflow_import
from gpufleet._internal.local_scan import read_this_machine
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.rewriting import rewrite
from tests.support.varied_fleet import VariedHost

HOSTS = 12
_TORCH, _NUMPY = "torch==2.6.0", "numpy==1.26.4"
_VISION, _AUDIO = "torchvision==0.21.0", "torchaudio==2.6.0"
_XFORMERS, _BITSANDBYTES = "xformers==0.0.29.post3", "bitsandbytes==0.46.0"
_OPENCV, _NUMBA = "opencv-python-headless==4.8.1.78", "numba==0.60.0"
_ENVIRONMENTS = [
    [_TORCH, _VISION],
    [TENSORFLOW],
    [_TORCH],
    [_TORCH, _VISION, _AUDIO],
    [_TORCH, _VISION, _XFORMERS],
    [_TORCH, _BITSANDBYTES, "setuptools<80"],
    [_TORCH, _VISION, _OPENCV],
    [_TORCH, _AUDIO, _NUMBA],
    [_TORCH, "onnxruntime-gpu==1.22.0"],
    [_TORCH, _VISION, _AUDIO, _XFORMERS, _BITSANDBYTES, "setuptools<80"],
    [TENSORFLOW, "tensorflow-text==2.18.1"],
    [TENSORFLOW, _OPENCV],
    [TENSORFLOW, _NUMBA],
    [TENSORFLOW, "tensorflow-probability==0.25.0"],
    [TENSORFLOW, "tensorflow-addons==0.23.0"],
]


class _Copy(NamedTuple):
    facts: bytes

    def serialised(self) -> bytes:
        return self.facts


def measure(work: Path, quick: bool) -> Iterator[Figure]:
    folders = [
        str(installed("benchmark-lab", _NUMPY, *requirements, bytecode=False))
        for requirements in _ENVIRONMENTS[: 2 if quick else None]
    ]
    environments = read_this_machine(folders, [], "").environments
    assert len(environments) == len(folders)
    hosts = [VariedHost(number) for number in range(HOSTS)]
    for host in hosts:
        host.recipes = [_copy(each, number, host) for number, each in enumerate(environments)]
    peer, fleet = tensorflow_import(work), loaded_fleet(work / "real-lab", hosts)
    title = f"{HOSTS} hosts of {len(environments)} real environments"
    yield Figure(f"{title}: first reports", f"{fleet.cpu_seconds:.1f} s of CPU")
    with running_rig(work, fleet) as rig:
        rig.server.restart()
        cost = rig.server.cost_of("plan")
    share = cost.server_cpu / peer.cpu
    beside = f"import tensorflow: {peer}; {share:.2f} of its CPU"
    yield Figure(f"{title}: plan", str(cost), beside, "a fifth", share < 0.2)


def _copy(environment: Environment, number: int, host: VariedHost) -> _Copy:
    copy, owner = Environment.FromString(environment.SerializeToString()), host.users[number % 3]
    path = f"/home/{owner}/venvs/project{number}"
    rewrite(copy, lambda _field, text: text.replace(environment.path, path))
    copy.owner = owner
    (numpy,) = (p for site in copy.sites for p in site.packages if p.name == "numpy")
    numpy.version = f"1.26.{host.number}"
    return _Copy(copy.SerializeToString(deterministic=True))
