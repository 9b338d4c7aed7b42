"""Where a scan looks, and with which account's rights."""

import os
import sys
from dataclasses import dataclass

from gpufleet_agent.locators import image_places, places
from gpufleet_agent.locators.walk import is_excluded
from gpufleet_agent.system import accounts, files
from gpufleet_proto.facts_pb2 import Gap, Image
from gpufleet_proto.scan_pb2 import Account, ScanRequest


@dataclass(frozen=True)
class Scope:
    # Empty means everywhere.
    paths: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Where the host's /proc, /sys, /etc/ld.so.cache and toolkits are, if not under /.
    host_root: str = ""
    # `check` judges the caller's own environments from the caller's variables.
    for_caller: bool = False
    reads_images: bool = sys.platform == "linux"
    # The store and the digest of each image that was named. Those stores are among `paths`.
    named_images: tuple[tuple[str, str], ...] = ()

    def covers(self, path: str) -> bool:
        inside = not self.paths or any(files.is_under(path, root) for root in self.paths)
        return inside and not is_excluded(path, self.exclude)

    def names_images_in(self, path: str) -> bool:
        """Return True if the path is in a store of which only some images are wanted."""
        return any(files.is_under(path, store) for store, _ in self.named_images)

    def wants(self, image: Image) -> bool:
        if self.names_images_in(image.location):
            return (image.location, image.digest) in self.named_images
        return True

    def account(self, uid: int) -> Account:
        """Return the account that reads `uid`'s files. `check` reads the system's as the caller."""
        own_uid = accounts.own_uid()
        if self.for_caller and (uid == own_uid or uid < accounts.FIRST_USER_UID <= own_uid):
            caller = accounts.account_of(own_uid)
            caller.is_caller, caller.home = True, os.path.expanduser("~")
            for name, value in os.environ.items():
                if not name.startswith("GPUFLEET_"):
                    caller.variables[files.printable_path(name)] = files.printable_path(value)
            return caller
        return accounts.account_of(uid)

    def searches(self) -> tuple[list[tuple[int, ScanRequest.Find]], list[Gap]]:
        """Return each search with the uid to run it as, and the gaps that none covers."""
        own_uid = accounts.own_uid()
        if self.paths:
            return [(own_uid, ScanRequest.Find(roots=self.paths, exclude=self.exclude))], []
        homes = {uid: self.account(uid).home for uid in accounts.users()}
        searches = [
            (uid, ScanRequest.Find(roots=[home], everywhere=True, exclude=self.exclude))
            for uid, home in homes.items()
        ]
        remote = list(filter(self.covers, places.network_mounts()))
        shared = [*places.shared_folders(), *image_places.system_stores()]
        skipped = [*self.exclude, *remote, *homes.values()]
        searches.append((own_uid, ScanRequest.Find(roots=shared, exclude=skipped)))
        searches.append((own_uid, ScanRequest.Find(all_modules=True, exclude=self.exclude)))
        gaps = [
            Gap(path=mount, reason="a network file system, searched only through users' homes")
            for mount in dict.fromkeys(remote)
            if not any(files.is_under(h, mount) or files.is_under(mount, h) for h in homes.values())
        ]
        return searches, gaps
