"""The child process that reads users' files, with one account's rights and no credential.

Everything that it needs is imported up front: afterwards gpufleet's own files may be out of reach.
"""

import encodings.ascii
import encodings.cp1252
import encodings.latin_1
import encodings.unicode_escape
import encodings.utf_8_sig
import encodings.utf_16
import encodings.utf_16_be
import encodings.utf_16_le
import encodings.utf_32  # noqa: F401
import os
import sys
from collections.abc import Callable

from gpufleet_agent import variables
from gpufleet_agent.environments.installer_logs import conda_transaction
from gpufleet_agent.libraries.system import read_system
from gpufleet_agent.locators import LOCATORS, image_places, places
from gpufleet_agent.locators.walk import Walk, environment_at, is_excluded
from gpufleet_agent.scanning.environment_reader import read_environment
from gpufleet_agent.scanning.packed_fingerprints import pack
from gpufleet_agent.system import accounts, child_protocol, files, mounts, runtime
from gpufleet_proto.facts_pb2 import Environment, Gap
from gpufleet_proto.scan_pb2 import Account, Candidate, ScanReply, ScanRequest

if sys.platform == "linux":
    from gpufleet_agent.images.sources import images_at
    from gpufleet_agent.scanning.image_reader import read_image

MAX_MEMORY_BYTES = 1 << 30
# For one search. Most environments hold no framework.
MAX_CANDIDATES = 2000


def main() -> None:
    account = Account()

    def answer(frame: bytes) -> bytes:
        request = ScanRequest.FromString(frame)
        mounts.hung.update(map(os.fsdecode, request.hung_mounts))
        reply = mounts.skipping_hung_mounts(lambda: _with_fingerprints(request, account))
        reply.hung_mounts.extend(map(os.fsencode, mounts.hung))
        return reply.SerializeToString()

    child_protocol.serve(answer)


def _with_fingerprints(request: ScanRequest, account: Account) -> ScanReply:
    with files.recording() as fingerprints:
        try:
            reply = _do(request, account)
            if request.HasField("read") and not reply.HasField("environment"):
                # An environment on a hung mount must not be reported as deleted.
                for path, fingerprint in fingerprints.items():
                    if fingerprint == files.HIDDEN:
                        mounts.refuse_if_hung(path)
        except OSError as error:
            reply = ScanReply(error=files.reason(error))
        except Exception as error:
            # Only the type: the message could quote a user's file.
            reply = ScanReply(error=f"its files make no sense ({type(error).__name__})")
    if request.HasField("find"):
        reply.packed_fingerprints.CopyFrom(pack(fingerprints))
    else:
        reply.fingerprints.update(fingerprints)
    return reply


def _do(request: ScanRequest, account: Account) -> ScanReply:
    match request.WhichOneof("task"):
        case "become":
            runtime.limit_memory(MAX_MEMORY_BYTES)
            accounts.become(request.become)
            account.CopyFrom(request.become)
            return ScanReply()
        case "find":
            return _find(request.find, account)
        case "read":
            return _read(request.read, account)
    if sys.platform == "linux":
        if request.HasField("read_image"):
            return read_image(request.read_image)
        if place := request.list_images:
            return ScanReply(
                images=images_at(place), nearest_folder=_nearest(place, files.is_there)
            )
    return ScanReply(system=read_system(account.host_root))


def _find(find: ScanRequest.Find, account: Account) -> ScanReply:
    reply = ScanReply()
    roots = [files.real_path(root) for root in find.roots]
    hints = list(find.hints)
    image_hints = image_places.user_stores(account.home) if find.everywhere else []
    if find.everywhere:
        hints += [hint for locate in LOCATORS for hint in locate(account.home)]
    else:
        for asked, root in zip(find.roots, roots, strict=True):
            if not files.exists(root):
                reply.gaps.append(Gap(path=asked, reason="it is not there, or out of reach"))
            elif files.is_file(root):
                (image_hints if image_places.kind_of_file(root) else hints).append(asked)
        installed = places.installed_pythons(account.home)
        hints += [p for p in installed if any(files.is_under(p, r) for r in roots)]
    walk = Walk(roots, find.exclude, follows_links_out=find.everywhere)
    walk.run()
    reply.gaps.extend(walk.gaps)
    _add_image_places(reply, [*image_hints, *walk.image_places], find)
    modules = variables.module_environments(account, None if find.all_modules else roots)
    for path in modules[: MAX_CANDIDATES // 2]:
        if not is_excluded(path, find.exclude):
            reply.candidates.append(Candidate(path=path, uid=accounts.owner_of(path)))
    for path in filter(None, map(environment_at, dict.fromkeys([*hints, *walk.environments]))):
        if not is_excluded(path, find.exclude):
            reply.candidates.append(Candidate(path=path, uid=accounts.owner_of(path)))
        if len(reply.candidates) == MAX_CANDIDATES:
            reply.gaps.append(Gap(path=files.printable_path(path), reason="too many environments"))
            break
    return reply


def _add_image_places(reply: ScanReply, found: list[str], find: ScanRequest.Find) -> None:
    for path in dict.fromkeys(map(files.real_path, found)):
        if is_excluded(path, find.exclude):
            continue
        try:
            if len(reply.image_places) == MAX_CANDIDATES:
                reply.gaps.add(path=files.printable_path(path), reason="too many images")
                return
            if not files.is_utf8(path):
                reply.gaps.add(path=files.printable_path(path), reason="its name is not UTF-8")
            elif image_places.kind_of(path):
                reply.image_places.add(path=path, uid=accounts.owner_of(path))
        except OSError as error:
            reply.gaps.add(path=files.printable_path(path), reason=error.strerror)


def _read(read: ScanRequest.Read, account: Account) -> ScanReply:
    environment = read_environment(read.path, account, list(read.processes), is_named=read.is_named)
    nearest = _nearest(read.path, files.is_there)
    mount_point = nearest and _nearest(nearest, _is_mount_point)
    is_gone = not environment and nearest != read.path
    if is_gone and read.module and not variables.has_module(read.module, account):
        environment = Environment(path=read.path, kind="module", probe=files.absent())
    return ScanReply(
        environment=environment,
        nearest_folder=nearest,
        mount_point=mount_point,
        transaction=conda_transaction(read.path) if environment else None,
    )


def _is_mount_point(path: str) -> bool:
    parent = os.path.dirname(path)
    if parent == path or not files.is_there(parent):
        return True
    return files.status(parent).st_dev != files.status(path).st_dev


def _nearest(path: str, matches: Callable[[str], bool]) -> str:
    """Return the path or its nearest parent that matches, or "" if even its drive is gone."""
    while not matches(path):
        if path == os.path.dirname(path):
            return ""
        path = os.path.dirname(path)
    return path
