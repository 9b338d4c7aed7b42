"""The schema. A change here needs a migration; a test compares the two. Times are Unix seconds."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)

# SQLite numbers rows by itself only in a column of type INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

metadata = MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "pk": "pk_%(table_name)s",
    }
)


def _revision() -> Column[int]:
    """Return the change cursor: a cache is current while it holds this revision of the row."""
    following = literal_column("revision + 1", BigInteger)
    return Column("revision", BigInteger, nullable=False, server_default="0", onupdate=following)


hosts = Table(
    "hosts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    # The name, made unique. The first host to have a name keeps it plain.
    Column("label", Text, nullable=False, unique=True),
    Column("enrolled_at", Double, nullable=False),
    _revision(),
    Column("retired_at", Double),
    Column("hardware_id", Text, index=True),
    # The host whose credential it came with, on a copy of that one's disk.
    Column("cloned_from", Text, index=True),
    Column("boot_id", Text),
    Column("agent_version", Text),
    Column("sequence", BigInteger, nullable=False),
    Column("digest", LargeBinary),
    Column("snapshot_id", BigInteger),
    # Label by path, so that an environment keeps its name when a namesake appears.
    Column("environment_labels", JSON, nullable=False),
    Column("last_running", JSON, nullable=False),
    Column("last_seen", Double, nullable=False),
    Column("heartbeat_interval", Double),
    Column("goodbye", Text),
    # A HeartbeatRequest that holds only readings.
    Column("readings", LargeBinary),
    # [PCI address, XID, count, last time] for each, and the last kernel record that was counted.
    Column("xids", JSON),
    Column("kernel_record", BigInteger),
)

credentials = Table(
    "credentials",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("secret_sha256", LargeBinary, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("host_id", ForeignKey("hosts.id"), index=True),
    Column("created_at", Double, nullable=False),
    Column("name", Text),
    Column("expires_at", Double),
    Column("revoked_at", Double),
    # For a join token, enrolments. For a clone's credential, 0 until the clone has taken it up.
    Column("uses", Integer),
    Column("max_uses", Integer),
)

actions = Table(
    "actions",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("time", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("host_id", ForeignKey("hosts.id"), nullable=False),
    Column("taken_at", Double, nullable=False),
    # A ReportRequest, less its Snapshot's environments.
    Column("report", LargeBinary, nullable=False),
    Column("environment_digests", JSON, nullable=False),
    # Unused. Older releases cached something here, and SQLite 3.34 cannot drop a column.
    Column("sketch", LargeBinary),
    Index(None, "host_id", "id"),
)

environments = Table(
    "environments",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("facts", LargeBinary, nullable=False),
    # Its bytes before compression. Null if an older release stored it.
    Column("size", Integer),
)

# This and the next two are a cache: what is missing is judged again. See verdict_cache/.
verdicts = Table(
    "verdicts",
    metadata,
    # A digest of the rules' version and the normalised facts.
    Column("key", LargeBinary, primary_key=True),
    Column("summaries", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

driver_intervals = Table(
    "driver_intervals",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

# The keys and summaries for each host's latest Snapshot, which are all that a restart reads.
host_verdicts = Table(
    "host_verdicts",
    metadata,
    Column("host_id", Text, primary_key=True),
    Column("snapshot_id", BigInteger, nullable=False),
    Column("rules", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)

verdict_changes = Table(
    "verdict_changes",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("snapshot_id", ForeignKey("snapshots.id"), nullable=False, index=True),
    # A Verdict with `was`.
    Column("verdict", LargeBinary, nullable=False),
)

# A row exists only while its verdict is not working.
last_working = Table(
    "last_working",
    metadata,
    Column("host_id", ForeignKey("hosts.id"), primary_key=True),
    Column("environment", Text, primary_key=True),
    Column("framework", Text, primary_key=True),
    Column("gpu_id", Text, primary_key=True),
    Column("snapshot_id", ForeignKey("snapshots.id"), nullable=False),
    Column("gone_since", Double),
)

alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host_id", ForeignKey("hosts.id"), nullable=False),
    Column("kind", Text, nullable=False),
    # What must still be fixed, deleted or accepted: a list of keys, each a list of strings.
    Column("pending", JSON, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    Column("body", LargeBinary, nullable=False),
    # The body's undo commands, by environment.
    Column("rollback", JSON),
    _revision(),
    Index(None, "host_id", "ended_at"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Serial, primary_key=True),
    # Null if `body` is a Notice, whose `topic` is the key under which it is sent once.
    Column("alert_id", ForeignKey("alerts.id"), index=True),
    Column("channel", Text, nullable=False),
    # An owner's name, "to:" and an admin's address, or empty for a channel with one receiver.
    Column("recipient", Text, nullable=False),
    # "KIND STATE HASH". Rows of one topic may be sent as one digest.
    Column("topic", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("created_at", Double, nullable=False),
    # Moved ahead both to lease a row and to back off.
    Column("due_at", Double, nullable=False),
    Column("attempts", Integer, nullable=False),
    # Set with no attempt if the row only repeated an earlier message to its recipient.
    Column("sent_at", Double),
    # From the receiver's Retry-After. It holds for the whole channel.
    Column("paused_until", Double),
    Index(None, "channel", "sent_at"),
)

silences = Table(
    "silences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("ends_at", Double, nullable=False, index=True),
    Column("body", LargeBinary, nullable=False),
)

# Each card's time in each host. Retention leaves these alone.
placements = Table(
    "placements",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("host_id", ForeignKey("hosts.id"), nullable=False, index=True),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double),
    # A Gpu, as it was last read.
    Column("card", LargeBinary, nullable=False),
)

# The admin's own columns in the register.
own_columns = Table(
    "own_columns",
    metadata,
    # A host's id or a card's UUID, after "host " or "gpu ".
    Column("subject", Text, primary_key=True),
    Column("cells", JSON, nullable=False),
)
