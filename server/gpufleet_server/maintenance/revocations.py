"""Keeps a restore from giving back access that was taken away since the backup."""

from collections import Counter

from sqlalchemy import Connection, delete, select, update

from gpufleet_server.alerts.host_alerts import AlertContext
from gpufleet_server.alerts.retirement import retire
from gpufleet_server.security.pseudonyms import Privacy
from gpufleet_server.settings import Groups
from gpufleet_server.store import credentials as credential_store
from gpufleet_server.store.tables import alerts, credentials, hosts, outbox


class Revocations:
    """A database's credentials and retired hosts, read before its rows are replaced."""

    def __init__(self, connection: Connection) -> None:
        known = select(*credentials.c["secret_sha256", "revoked_at", "uses"])
        self._known = {row.secret_sha256: row for row in connection.execute(known)}
        retired = select(*hosts.c["id", "retired_at"]).where(hosts.c.retired_at.is_not(None))
        self._retired = {row.id: row.retired_at for row in connection.execute(retired)}

    def carry_over(self, connection: Connection) -> dict[str, int]:
        """Apply the revocations to the restored rows, and return how many tokens ended, by role.

        A token that the old database did not know may have been revoked, so it is ended. An agent's
        credential is not, or every workstation would need a visit. Browsers sign in again.
        """
        sign_ins = credentials.c.role.in_(credential_store.SIGN_IN_ROLES)
        connection.execute(delete(credentials).where(sign_ins))
        unrevoked = credentials.c.revoked_at.is_(None)
        active = {
            caller.id
            for caller in credential_store.listed(connection, unrevoked)
            if caller.state == "active"
        }
        ended: Counter[str] = Counter()
        for row in connection.execute(select(credentials).where(unrevoked)).all():
            this_row, known = credentials.c.id == row.id, self._known.get(row.secret_sha256)
            if known and (known.revoked_at or (known.uses or 0) > (row.uses or 0)):
                changes = {"revoked_at": known.revoked_at, "uses": known.uses}
                connection.execute(update(credentials).where(this_row).values(changes))
            elif not known and row.role != "agent":
                credential_store.revoke(connection, this_row)
                ended[row.role] += row.id in active
        in_service = select(hosts.c.id).where(hosts.c.retired_at.is_(None))
        for host_id in sorted(self._retired.keys() & set(connection.scalars(in_service))):
            self._retire_again(connection, host_id)
        return dict(sorted((+ended).items()))

    def _retire_again(self, connection: Connection, host_id: str) -> None:
        # Its last messages were sent when it was retired, so older ones must not follow them.
        its_alerts = select(alerts.c.id).where(alerts.c.host_id == host_id)
        unsent = outbox.c.alert_id.in_(its_alerts), outbox.c.sent_at.is_(None)
        connection.execute(delete(outbox).where(*unsent))
        retire(connection, AlertContext([], Groups({}), Privacy(None)), host_id)
        update_host = update(hosts).where(hosts.c.id == host_id)
        connection.execute(update_host.values(retired_at=self._retired[host_id]))
