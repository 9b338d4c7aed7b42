"""Hosts and cards with the register's facts."""

from gpufleet_proto.facts_pb2 import Board, Machine, Probe
from tests.support.snapshots import READ, gpu, snapshot

GIB = 1 << 30


def card(letter, serial=None, slot=1, **facts):
    board = Board(serial=serial, serial_probe=READ if serial else Probe(state=Probe.ABSENT))
    return gpu(slot=slot, **{"uuid": f"GPU-{letter * 8}", "board": board} | facts)


def computer(name, *cards, serial=None, usable=0, modules=(), **facts):
    built = snapshot(gpus=list(cards), name=name, **facts)
    built.host.memory_bytes = int(usable * GIB)
    probe = READ if serial else Probe(state=Probe.ABSENT)
    built.host.machine.CopyFrom(
        Machine(maker="HP", model="HP Z4", serial=serial, serial_probe=probe)
    )
    for number, size in enumerate(modules):
        built.host.machine.memory_modules.add(slot=f"DIMM{number}", size_bytes=size * GIB)
    return built
