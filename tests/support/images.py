"""Container images made from small trees, by mksquashfs and podman where those can make them."""

import hashlib
import json
import os
import shutil
import struct
import subprocess
from itertools import count

from gpufleet_agent.daemon.stat_poller import StatPoller
from gpufleet_agent.scanning.scanner import Scanner
from gpufleet_agent.scanning.scope import Scope
from gpufleet_proto.facts_pb2 import Snapshot
from gpufleet_proto.scan_pb2 import AgentMemory
from tests.support.programs import require, require_root
from tests.support.trees import Env, write

# What enroot asks of mksquashfs.
ENROOT = ("-comp", "lzo", "-noD")
SIF_SYSTEM_AT = 36864


def system_tree(path):
    (path / "usr/lib").mkdir(parents=True)
    write(path / "etc/debian_version", "12\n")
    return path


def torch_tree(path, *arguments):
    """Make a root with a working PyTorch in /opt/venv."""
    Env.venv(system_tree(path) / "opt/venv").torch(*arguments).pip_cuda()
    write(path / "opt/venv/bin/activate")
    return path


def squash(tree, path, *options):
    path.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-quiet", "-no-progress", "-noappend", "-mem", "64M"]
    command = [require("mksquashfs"), tree, path, *flags, *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return path


def sif(tree, path, *options, file_system=1):
    """Lay out a SIF as Apptainer does: 48 descriptors, a definition file, then the system."""
    squash(tree, path, "-offset", str(SIF_SYSTEM_AT), *options)
    size, start = path.stat().st_size - SIF_SYSTEM_AT, SIF_SYSTEM_AT
    header = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0" + b"01\0" + b"02\0" + bytes(16)
    header += struct.pack("<8q", 0, 0, 46, 48, 4096, 48 * 585, 32176, size)
    descriptor = struct.Struct("<i?IIIqqq32x128xii3s373x")
    table = descriptor.pack(0x4001, True, 1, 0, 0, 32176, 0, 0, 0, 0, b"")
    table += descriptor.pack(0x4004, True, 2, 0, 0, start, size, size, file_system, 2, b"02")
    with path.open("r+b") as file:
        file.write(header.ljust(4096, b"\0") + table)
    return path


class Podman:
    """The real podman, with a store of its own."""

    def __init__(self, store, driver="overlay"):
        require_root()
        self.store = store
        store.mkdir(parents=True, exist_ok=True)
        self.command = [require("podman"), "--root", str(store), "--storage-driver", driver]
        # Its run folder's path may have at most 50 characters.
        self._run_folder = f"/tmp/podman-{hashlib.sha256(bytes(store)).hexdigest()[:12]}"
        self.command += ["--runroot", f"{self._run_folder}/run", "--events-backend", "none"]
        self.command += ["--tmpdir", f"{self._run_folder}/tmp", "--cgroup-manager", "cgroupfs"]

    def __call__(self, *arguments, **keywords):
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, **keywords)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def load(self, name, *layers, variables=(), entrypoint=()):
        """Add an image whose layers are these trees, the lowest first. `.wh.` files delete."""
        archive = self.store.parent / "archive"
        archive.mkdir()
        names, digests = [f"{number}.tar" for number in range(len(layers))], []
        for layer, tar in zip(layers, names, strict=True):
            subprocess.run(["tar", "-C", layer, "-cf", archive / tar, "."], check=True)
            digests.append(subprocess.check_output(["sha256sum", archive / tar]).decode()[:64])
        write(archive / "config.json", _config(digests, variables, entrypoint))
        manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": names}]
        write(archive / "manifest.json", json.dumps(manifest))
        packed = archive.with_suffix(".tar")
        contents = ["manifest.json", "config.json", *names]
        subprocess.run(
            ["tar", "--remove-files", "-C", archive, "-cf", packed, *contents], check=True
        )
        self("load", "--quiet", "--input", packed)
        packed.unlink()
        archive.rmdir()

    def container_root(self, name):
        """Create a container and mount its root, as `podman run` does for its runtime."""
        return self("mount", self("create", "--pull=never", "--network=none", name, "unused"))

    def close(self):
        self("rm", "--all", "--force", "--time", "0")
        subprocess.run(["umount", self.store / "overlay"], capture_output=True)
        shutil.rmtree(self._run_folder, ignore_errors=True)


class DockerStore:
    """The files that Docker's overlay2 driver keeps. Layers are trees as overlayfs takes them."""

    def __init__(self, store):
        self.store, self._tags, self._numbers = store, {}, count()
        self._records = store / "image/overlay2"

    def add_layer(self, tree):
        """Return the id of a layer that several images can share."""
        id_ = _sha256(f"layer {next(self._numbers)}")
        diff = self.store / f"overlay2/{id_}/diff"
        shutil.copytree(tree, diff, symlinks=True, copy_function=os.link)
        return id_

    def add(self, name, *layers, variables=()):
        """Add an image of these trees or ids, the lowest first, and return its digest."""
        ids = [layer if isinstance(layer, str) else self.add_layer(layer) for layer in layers]
        digests, chain = [_sha256(id_) for id_ in ids], ""
        for id_, digest in zip(ids, digests, strict=True):
            chain = _sha256(f"sha256:{chain} sha256:{digest}") if chain else digest
            write(self._records / f"layerdb/sha256/{chain}/cache-id", id_)
        config = _config(digests, variables, ())
        write(self._records / f"imagedb/content/sha256/{_sha256(config)}", config)
        self.tag(name, f"sha256:{_sha256(config)}")
        return f"sha256:{_sha256(config)}"

    def tag(self, name, digest):
        """With no digest, remove the tag."""
        self._tags[name] = digest
        repositories = {}
        for tag, id_ in self._tags.items():
            if id_:
                repositories.setdefault(tag.rpartition(":")[0], {})[tag] = id_
        write(self._records / "repositories.json", json.dumps({"Repositories": repositories}))


def _config(digests, variables, entrypoint):
    return json.dumps(
        {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": list(variables), "Entrypoint": list(entrypoint)},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
    )


def _sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


class Scan:
    """An agent's scanner on these paths. `asked` lists what it has sent to workers."""

    def __init__(self, *paths, memory=None):
        self.memory, self.asked = memory or AgentMemory(), []
        self._scope = Scope(tuple(map(str, paths)))
        self.scanner = Scanner(self._scope, self.memory, self._note)
        self.scanner.scan()

    def _note(self, subject):
        # Other tests' Pythons are asked about too.
        if not os.path.isabs(subject) or self._scope.covers(subject):
            self.asked.append(subject)

    def again(self):
        """Do what the daemon would in its next few minutes."""
        scanner = self.scanner
        self.asked.clear()
        scanner.discover()
        scanner.note_running()
        changed = StatPoller().changed(scanner.fingerprints, scanner.owners, in_full=True)
        scanner.read(scanner.wanted | changed.keys())
        return self

    @property
    def snapshot(self):
        self.scanner.fill(snapshot := Snapshot())
        return snapshot

    @property
    def by_name(self):
        return {
            environment.image.name: environment for environment in self.snapshot.image_environments
        }


def frameworks(environment):
    return {
        b.framework: b.version.partition("+")[0] for site in environment.sites for b in site.builds
    }
