"""Snapshots built from the catalogue, for tests of what happens once facts are in."""

from gpufleet_compat.described.installation import resolve
from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.snapshot import driver_of
from gpufleet_proto.facts_pb2 import Build, Environment, Gpu, Probe, Site, Snapshot

READ, UNREADABLE = Probe(state=Probe.READ), Probe(state=Probe.UNREADABLE, detail="not mounted")
TF = "tensorflow[and-cuda]==2.18.1"
OLD_CUDNN = "nvidia-cudnn-cu12==9.1.0.70"


def gpu(name="RTX 3060", capability="8.6", slot=1, **facts):
    facts = {
        "listed_by_nvml": True,
        "uuid": f"GPU-{name}-{slot}",
        "pci_address": f"0000:0{slot}:00.0",
    } | facts
    return Gpu(probe=READ, name=name, compute_capability=capability, **facts)


def environment(name="vision", *packages, owner="user1", python="3.11"):
    path = f"/home/{owner}/{name}"
    built = Environment(path=path, owner=owner, kind="venv", probe=READ, python_version=python)
    built.interpreter.path = f"{path}/bin/python"
    site = built.sites.add(path=f"{path}/lib/python{python}/site-packages", role=Site.OWN)
    resolve(PackageLines(list(packages or [TF])), "linux", python).apply_to(built, site)
    return built


def unreadable(name="vision", owner="user1"):
    site = Site(
        role=Site.OWN, probe=UNREADABLE, builds=[Build(framework="tensorflow", probe=UNREADABLE)]
    )
    return Environment(path=f"/home/{owner}/{name}", owner=owner, probe=UNREADABLE, sites=[site])


def snapshot(*environments, driver="550.120", module=None, gpus=None, name="ws-07", **facts):
    gpus = [gpu()] if gpus is None else gpus
    return Snapshot(
        host={"name": name, "os": "linux"},
        gpus=gpus,
        gpus_probe=READ if gpus else Probe(state=Probe.ABSENT),
        driver=driver_of(driver, module),
        system={"probe": READ},
        environments_probe=READ,
        environments=environments,
        **facts,
    )
