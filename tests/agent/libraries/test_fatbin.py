import io
import random
import struct

import pytest

from gpufleet_agent.libraries.fatbin import ordered, read_gpu_code
from gpufleet_proto.facts_pb2 import Probe
from tests.tools.test_catalogue_samples import elf, fatbin, pe

TARGETS = ["50", "61", "75", "80", "86", "90", "90a", "100", "100f", "120", "120a"]


def read(kernels, container=elf):
    return read_gpu_code(io.BytesIO(container(kernels=kernels)))


def entry(kind, version, target, payload=bytes(8)):
    major, minor = version
    body = struct.pack("<H2xIQ8xHHI32x", kind, 64, len(payload), minor, major, target) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


@pytest.mark.parametrize("container", [elf, pe])
def test_any_targets_are_read_back(container):
    rng = random.Random(1)
    for _ in range(100):
        sass, ptx = rng.sample(TARGETS, rng.randint(1, 6)), rng.sample(TARGETS, rng.randint(0, 2))
        one = fatbin(*(f"sm_{t}" for t in sass), *(f"compute_{t}" for t in ptx))
        code = read((one + bytes(8 * rng.randint(0, 9))) * rng.randint(1, 4), container)
        assert (code.probe.state, code.sass, code.ptx) == (Probe.READ, ordered(sass), ordered(ptx))


@pytest.mark.parametrize("container", [elf, pe])
def test_damage_never_raises(container):
    rng, kernels = random.Random(2), fatbin("sm_80", "sm_90a", "compute_90") * 3
    whole, states = container(kernels=kernels), set()
    start = whole.index(kernels)
    places = [
        *range(512),
        *range(start, start + len(kernels)),
        *range(len(whole) - 448, len(whole)),
    ]
    for _ in range(1500):
        damaged = bytearray(whole)
        for place in rng.sample(places, rng.randint(1, 8)):
            damaged[place] = rng.choice([0, 255, rng.randrange(256)])
        end = rng.choice([len(whole), rng.randrange(len(whole))])
        code = read_gpu_code(io.BytesIO(damaged[:end]))
        assert bool(code.sass or code.ptx) == (code.probe.state == Probe.READ)
        states.add(code.probe.state)
    assert states == {Probe.READ, Probe.ABSENT, Probe.UNREADABLE}


def test_a_few_kernels_do_not_make_a_target_and_many_tuned_ones_hide_none():
    general = fatbin("sm_70", "sm_80", "sm_90")
    assert read(general * 8 + fatbin("sm_100a")).sass == ["70", "80", "90"]
    assert read(general + fatbin("sm_90a") * 20).sass == ["70", "80", "90", "90a"]


def test_the_device_linker_s_stub_is_no_gpu_code():
    assert read(entry(2, (1, 7), 52, bytes(872))).probe.state == Probe.ABSENT
    assert read(entry(2, (1, 7), 52, bytes(2856))).sass == ["52"]
    assert read(b"").probe.state == Probe.ABSENT


@pytest.mark.parametrize(
    ("kernels", "cuda"),
    [
        (entry(1, (6, 4), 70), "10.1"),
        (entry(1, (7, 8), 90), "11.8"),
        (entry(1, (8, 7), 120), "12.8"),
        (entry(1, (9, 0), 120), "13.0"),
        (entry(2, (1, 7), 80, b"\x7fELF" + struct.pack("<16xI", 124)), "12.4"),
        (entry(2, (1, 7), 80), ""),
        (entry(2, (1, 8), 120), "12"),
        (entry(2, (1, 8), 80), "13"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cuda_that_compiled_it(kernels, cuda):
    assert read(kernels).cuda_version == cuda
