"""Real apt and dpkg, on packages built here, in a scratch root."""

import subprocess
from unittest.mock import patch

from click.testing import CliRunner

from gpufleet_cli.apt import installation
from gpufleet_cli.commands import apt_hook
from tests.support.programs import require, require_root
from tests.support.trees import write


class Apt:
    def __init__(self, station):
        require("apt-get")
        require_root()
        self.station, self.root = station, station.folder / "apt"
        self.settings = self.root / "etc/apt"
        self.agent_state = station.folder / "agent-state"
        for folder in (
            "etc/apt/apt.conf.d",
            "etc/apt/preferences.d",
            "var/lib/apt/lists/partial",
            "var/cache/apt/archives/partial",
            "var/log/apt",
        ):
            (self.root / folder).mkdir(parents=True)
        write(self.root / "var/lib/dpkg/status")
        write(self.settings / "sources.list")
        options = f'"--root={self.root}"; "--log={self.root}/dpkg.log";'
        self.config = write(
            self.root / "apt.conf",
            f'Dir "{self.root}";\nDir::State::status '
            f'"{self.root}/var/lib/dpkg/status";\nDPkg::Options {{ {options} }};\n',
        )

    def hook(self, *words):
        """Run `apt-hook` in this process, skipping the check that only root can change the code."""
        with patch.object(installation, "require_only_root_can_change"):
            done = CliRunner().invoke(apt_hook.command, [*words, "--apt-dir", str(self.settings)])
        assert done.exit_code == 0, done.exception

    def package(self, name, version, **fields):
        """Build a .deb and return its path. Its conffile leaves something to purge."""
        source = self.station.folder / "packages" / f"{name}_{version.rpartition(':')[2]}"
        fields = {"Architecture": "all", "Maintainer": "none", "Description": "a test"} | fields
        lines = [f"{key}: {value}\n" for key, value in fields.items()]
        write(source / "DEBIAN/control", f"Package: {name}\nVersion: {version}\n{''.join(lines)}")
        write(source / "DEBIAN/conffiles", f"/etc/{name}.conf\n")
        write(source / f"etc/{name}.conf")
        subprocess.run(
            ["dpkg-deb", "--build", source, f"{source}.deb"], check=True, capture_output=True
        )
        return f"{source}.deb"

    def get(self, *words, **variables):
        variables |= {
            "APT_CONFIG": str(self.config),
            "GPUFLEET_SCAN": str(self.station.home),
            "GPUFLEET_STATE_DIR": str(self.agent_state),
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        }
        return subprocess.run(
            ["apt-get", "-y", "--allow-downgrades", *words],
            env=self.station.variables | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def install(self, name, version, **variables):
        return self.get("install", self.package(name, version), **variables)

    def has(self, version):
        return f"Version: {version}\n" in (self.root / "var/lib/dpkg/status").read_text()
