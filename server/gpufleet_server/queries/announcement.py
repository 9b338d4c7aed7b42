"""Announces a rollout: a mail to each affected owner, and a silence for its window."""

import hashlib
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone

from sqlalchemy import Connection

from gpufleet_compat.fixes.quoting import is_safe
from gpufleet_proto import fleet_pb2 as pb
from gpufleet_proto.errors import InputError
from gpufleet_proto.rollout_text import place_text
from gpufleet_proto.text import counted, printable
from gpufleet_server.fleet.cache import Fleet
from gpufleet_server.notify import notices, silences
from gpufleet_server.notify.channel import Channel
from gpufleet_server.notify.mail import Mail
from gpufleet_server.queries.plan import Plan
from gpufleet_server.queries.rollout import Sorter, is_rollout
from gpufleet_server.status.concerns import IN_USE_SECONDS
from gpufleet_server.store import audit

MAX_FIXES = 50
MAX_HOSTS = 100

_Fixes = list[tuple[str, pb.RolloutFix]]


def announce(
    fleet: Fleet, channels: Sequence[Channel], request: pb.AnnounceRequest, actor: str
) -> pb.Announcement:
    """Return a preview or, given a preview's digest, carry out what is still as it showed."""
    _check(request)
    rollout = _rollout(fleet, request)
    ready = [*rollout.safe_now, *rollout.safe_once_idle, *rollout.safe_after_fixes]
    answer = pb.Announcement()
    if request.notify:
        answer.notices.extend(_notices(fleet, request, rollout, ready))
    if request.silence_seconds and ready:
        answer.silence.CopyFrom(_silence(request, rollout.driver, ready))
    parts: list[pb.Notice | pb.Silence] = [*answer.notices, answer.silence]
    answer.digest, answer.done = " ".join(map(_digest, parts)), bool(request.digest)
    # Each part by itself, or one new job in a large fleet would hold up everything.
    approved = set(request.digest.split())
    if not answer.done:
        with fleet.database.reading() as connection:
            _address(connection, fleet, channels, answer.notices, approved)
        return answer
    if _digest(answer.silence) not in approved:
        raise InputError("The hosts have changed since the preview. Nothing was done; try again.")
    with fleet.database.writing(alone=True) as connection:
        _address(connection, fleet, channels, answer.notices, approved)
        if answer.HasField("silence"):
            answer.silence.CopyFrom(_scheduled_once(connection, fleet, answer.silence))
        audit.record(connection, actor, "announce", _record(request, rollout.driver, answer))
    return answer


def _check(request: pb.AnnounceRequest) -> None:
    if not 0 < request.starts - time.time() <= silences.MAX_SECONDS:
        raise InputError("A rollout must start in the future, and within a year. Check --on.")
    if request.silence_seconds > silences.MAX_SECONDS - (request.starts - time.time()):
        raise InputError("A silence must end within a year. Check --silence.")
    if abs(request.utc_offset_seconds) >= 86400:
        raise InputError("An offset from UTC must be less than a day.")


def _rollout(fleet: Fleet, request: pb.AnnounceRequest) -> pb.Rollout:
    asked = pb.PlanRequest(selection=request.selection, edit=request.edit, brief=True)
    if not is_rollout(asked):
        raise InputError("A rollout needs a driver to install, and cannot be narrowed by owner.")
    # Only mails need the fixes.
    return Sorter(fleet, Plan(fleet, asked)).rollout(0 if request.notify else 1)


def _notices(
    fleet: Fleet, request: pb.AnnounceRequest, rollout: pb.Rollout, ready: list[pb.RolloutHost]
) -> Iterator[pb.Notice]:
    """Yield a notice for whoever has something to fix, or has lately used a host that restarts."""
    fixes: dict[str, _Fixes] = {}
    for entry in sorted([*rollout.safe_after_fixes, *rollout.not_judged], key=lambda e: e.host):
        for fix in entry.fixes:
            for person in {fix.owner, *fix.users} - {""}:
                fixes.setdefault(person, []).append((entry.host, fix))
    used: dict[str, list[str]] = {}
    restarting, recently = {entry.host_id for entry in ready}, time.time() - IN_USE_SECONDS
    for host in (host for host in fleet.hosts() if host.row.id in restarting):
        runs = host.row.last_running
        users = {e.owner for e in host.environments if runs.get(e.judged.path, 0) > recently}
        users.update(user for reading in host.readings() for user in reading.memory_bytes_by_user)
        for user in users - {""}:
            used.setdefault(user, []).append(host.label)
    when, driver = _when(request), rollout.driver
    for owner in sorted(fixes.keys() | used.keys()):
        own = fixes.get(owner, [])
        task = f"Fix {counted(len(own), 'environment')}" if own else "Stop your jobs"
        lines = _lines(driver, when, own, used.get(owner, []), fleet.privacy.hides)
        yield pb.Notice(
            owner=owner,
            subject=f"[gpufleet] {task} by {when}, for NVIDIA driver {driver}",
            text="\n".join(map(printable, lines)),
        )


def _lines(driver: str, when: str, fixes: _Fixes, used: list[str], hides: bool) -> Iterator[str]:
    yield f"NVIDIA driver {driver} is to be installed from {when}."
    if used:
        more = f" and {len(used) - MAX_HOSTS:,} more" if used[MAX_HOSTS:] else ""
        yield from ("", "These hosts will restart. Save your work and stop your jobs by then:")
        yield f"  {', '.join(used[:MAX_HOSTS])}{more}"
    if fixes:
        yield from ("", "These environments of yours would stop working. Fix them by then:")
    for host, fix in fixes[:MAX_FIXES]:
        yield from ("", f"{place_text(fix.environment)} on {host}")
        yield from (f"  {fix.problem}", f"  Fix: {fix.advice}")
        if all(map(is_safe, fix.commands)):
            yield from (f"    {command}" for command in fix.commands)
    if fixes[MAX_FIXES:]:
        yield from ("", f"And {len(fixes) - MAX_FIXES:,} more: gpufleet plan --driver {driver}")
    if fixes and hides:
        yield from (
            "",
            "The server hides user names: put yours in place of the alias in each path.",
        )
    yield from ("", "Afterwards, gpufleet check on a host says whether your environments work.")


def _when(request: pb.AnnounceRequest) -> str:
    zone = timezone(timedelta(seconds=request.utc_offset_seconds))
    return f"{datetime.fromtimestamp(request.starts, zone):%a %Y-%m-%d %H:%M %Z}"


def _silence(request: pb.AnnounceRequest, driver: str, hosts: list[pb.RolloutHost]) -> pb.Silence:
    return pb.Silence(
        hosts=sorted(entry.host for entry in hosts),
        reason=f"Rollout of driver {driver}",
        scheduled=True,
        started=request.starts,
        ends=request.starts + request.silence_seconds,
    )


def _scheduled_once(connection: Connection, fleet: Fleet, wanted: pb.Silence) -> pb.Silence:
    for known in silences.unexpired(connection):
        if (known.hosts, known.started, known.ends) == (wanted.hosts, wanted.started, wanted.ends):
            return known
    return silences.create(connection, wanted, fleet.groups)


def _address(
    connection: Connection,
    fleet: Fleet,
    channels: Sequence[Channel],
    written: Iterable[pb.Notice],
    approved: set[str],
) -> None:
    """Set each notice's state and, if its digest is approved, queue it on its owner's channel."""
    routes: dict[str, tuple[str, str]] = {}
    for channel in channels:
        for owner in channel.owners if isinstance(channel, Mail) else ():
            routes.setdefault(fleet.privacy.alias(owner), (channel.name, owner))
    for notice in written:
        digest = _digest(notice)
        key = f"rollout {digest}"
        if not (route := routes.get(notice.owner)):
            notice.state = "no-address"
        elif notices.is_known(connection, *route, key):
            notice.state = "sent-before"
        elif digest in approved:
            notices.enqueue_once(connection, *route, key, notice)
            notice.state = "queued"
        else:
            notice.state = "unsent"


def _record(request: pb.AnnounceRequest, driver: str, answer: pb.Announcement) -> str:
    parts = [f"driver {driver} from {_when(request)}"]
    if answer.HasField("silence"):
        parts.append(f"silence {answer.silence.id} on {counted(len(answer.silence.hosts), 'host')}")
    mailed = [notice.owner for notice in answer.notices if notice.state == "queued"]
    return ", ".join([*parts, f"mail to {', '.join(mailed) or 'no one'}"])


def _digest(message: pb.Notice | pb.Silence) -> str:
    return hashlib.sha256(message.SerializeToString(deterministic=True)).hexdigest()[:32]
