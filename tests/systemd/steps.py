"""The steps of the check, in order. Each builds on those before it."""

import json
import re
import shlex

from tests.systemd.guest import CheckError, Guest
from tests.systemd.image import ENVIRONMENT, INPUTS, LIBRARIES

GPUFLEET = "/opt/gpufleet/bin/gpufleet"
UNITS = ("gpufleet-server", "gpufleet-agent")
_METRICS_URL = "http://127.0.0.1:7441/metrics"
_WORKS = 'gpufleet_environment_status.*owner="user1".*status="ok"'
_ONLINE = 'gpufleet_host_presence.*"online"'


def install(guest: Guest) -> None:
    """Both services install, and the agent reads a private home."""
    guest.run(f"{GPUFLEET} service install --server")
    for role in ("metrics", "viewer"):
        guest.run(f"{GPUFLEET} token create --role {role} > /root/{role}.token")
    guest.run(f"{GPUFLEET} token create | {GPUFLEET} service install --join-file -")
    _wait_for_series(guest, _WORKS)


def metrics_need_a_token(guest: Guest) -> None:
    """A local user with no token is refused."""
    status = guest.run(f"curl -so /dev/null -w '%{{http_code}}' {_METRICS_URL}")
    _require(status == "401", f"/metrics answered {status}.")


def alert(guest: Guest) -> None:
    """An older cuDNN raises one alert, and undoing that resolves it."""
    _install_cudnn(guest, "9.1.0.70")
    _wait_for_series(guest, 'gpufleet_alert_active.*kind="incompatible-upgrade"')
    _install_cudnn(guest, "9.3.0.75")
    _wait_for_series(guest, _WORKS)
    _require_only_the_resolved_alert(guest)


def job(guest: Guest) -> None:
    """From inside its sandbox, the agent sees whose job is on the GPU."""
    sleep = f"{ENVIRONMENT}/bin/python -c 'import time; time.sleep(9999)'"
    guest.run(f"systemd-run --unit=job --uid=user1 --service-type=exec {sleep}")
    pid = guest.run("systemctl show --property=MainPID --value job").strip()
    guest.run(f"echo process C {pid} 1000000 >> {LIBRARIES}/state")
    _wait_for_series(guest, 'gpufleet_gpu_user_memory_bytes.*username="user1"')


def apt_hook(guest: Guest) -> None:
    """The apt hook refuses a driver that drops the card."""
    guest.run(f"{GPUFLEET} apt-hook install --refuse --timeout 5m")
    status, output = guest.attempt(f"apt-get install -y {INPUTS}/libcuda1.deb")
    _require(bool(status) and "driver-drops-gpu" in output, f"apt said:\n{output}")


def kill(guest: Guest) -> None:
    """systemd restarts both services after SIGKILL."""
    for unit in UNITS:
        guest.run(f"systemctl kill --signal=KILL --kill-whom=main {unit}")
    for unit in UNITS:
        guest.wait_until(f"systemctl show --property=NRestarts {unit} | grep -x NRestarts=1")
    _wait_for_a_heartbeat(guest)


def reboot(guest: Guest) -> None:
    """Both services come back after a reboot, with no new alert."""
    guest.run("systemd-run --on-active=2 systemctl reboot")
    guest.wait_for_boot()
    _wait_for_a_heartbeat(guest)
    _wait_for_series(guest, _WORKS)
    _require_only_the_resolved_alert(guest)


def journal(guest: Guest) -> None:
    """No step of a unit has failed, and the journal has no traceback or second timestamp."""
    for unit in UNITS:
        status = guest.run(f"systemctl status --lines=0 {unit}")
        _require(not re.search(r"status=[1-9]", status), status)
        lines = guest.run(f"journalctl --identifier={unit} --output=cat")
        _require(not re.search(r"^(Traceback|\d{4}-\d\d-\d\d )", lines, re.MULTILINE), lines)


def uninstall(guest: Guest) -> None:
    """The agent says goodbye as it stops, and both services can be removed."""
    guest.run(f"{GPUFLEET} service uninstall")
    _wait_for_series(guest, 'gpufleet_host_presence.*"off"')
    guest.run(f"{GPUFLEET} service uninstall --server")
    left = guest.run("systemctl list-units --all --no-legend 'gpufleet-*'")
    _require(not left, f"These units are left:\n{left}")


STEPS = (install, metrics_need_a_token, alert, job, apt_hook, kill, reboot, journal, uninstall)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise CheckError(otherwise)


def _scrape() -> str:
    return f'curl -sSf -H "Authorization: Bearer $(cat /root/metrics.token)" {_METRICS_URL}'


def _wait_for_series(guest: Guest, pattern: str) -> None:
    guest.wait_until(f"{_scrape()} | grep {shlex.quote('^' + pattern)}")


def _wait_for_a_heartbeat(guest: Guest) -> None:
    now = guest.run("date +%s").strip()
    is_recent = f"/^gpufleet_host_last_seen/ && $NF > {now} {{ found = 1 }} END {{ exit !found }}"
    guest.wait_until(f"{_scrape()} | awk {shlex.quote(is_recent)}")
    _wait_for_series(guest, _ONLINE)


def _install_cudnn(guest: Guest, version: str) -> None:
    site = f"{ENVIRONMENT}/lib/python3.11/site-packages"
    guest.run(
        f"cd {site}; rm -r nvidia/cudnn nvidia_cudnn_cu12-*; "
        f"cp -r {INPUTS}/cudnn-{version}/. .; chown -R user1: ."
    )


def _require_only_the_resolved_alert(guest: Guest) -> None:
    listed = guest.run(
        f"GPUFLEET_TOKEN=$(cat /root/viewer.token) {GPUFLEET} alerts --since 1d --json"
    )
    alerts = [(alert["kind"], alert["state"]) for alert in json.loads(listed)["alerts"]]
    _require(alerts == [("incompatible-upgrade", "resolved")], f"The alerts are {alerts}.")
