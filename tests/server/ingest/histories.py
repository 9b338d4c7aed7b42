"""Random histories of one host, and what they leave in a server's database."""

from functools import cache

from gpufleet_proto.fleet_pb2 import Alert
from gpufleet_proto.images import add_environment
from gpufleet_proto.verdicts_pb2 import Verdict
from gpufleet_server.store import tables
from tests.support.addon_facts import addon, module, with_addons
from tests.support.image_facts import host, image, running
from tests.support.snapshots import OLD_CUDNN, TF, UNREADABLE, environment, gpu, unreadable


@cache
def states_of(name, owner):
    def with_(*distributions):
        return with_addons(*distributions, name=name, owner=owner)

    good, bad = (
        addon("kernels", "1.0", module(sass="80")),
        addon("kernels", "2.0", module(sass="90")),
    )
    return [
        *[environment(name, owner=owner)] * 3,
        *[environment(name, TF, OLD_CUDNN, owner=owner)] * 2,
        *(with_(good), with_(bad), with_(good, addon("other", lacks="x"))),
        *(with_(bad, addon("other", lacks="x")), unreadable(name, owner), None),
    ]


@cache
def states_of_image(path):
    states = [
        image(),
        image(NVIDIA_REQUIRE_CUDA="cuda>=13.0"),
        running(image(), has_gpu_device=False),
    ]
    for state in states:
        state.path = path
    return [*states, None]


HOST_FACTS = {
    "driver": ["550.120", "550.120", "570.133.07", "470.256.02"],
    "gpus": [[gpu()], [gpu(), gpu(slot=2)], [gpu(slot=2)], [gpu("GTX 680", "3.0")]],
    "reads_distributions": [True, True, False],
    "not_scanned": [[], [{"reason": "a report has no room"}]],
}


def history(rng):
    choices = [states_of(*named) for named in (("a", "user1"), ("b", "user2"), ("x/a", "user1"))]
    choices += map(states_of_image, ("/opt/conda", "/venv"))
    present, facts = [states[0] for states in choices], {k: v[0] for k, v in HOST_FACTS.items()}
    for _ in range(25):
        snapshot = host(**facts)
        for one in filter(None, present):
            add_environment(snapshot, one)
        if rng.random() < 0.05:
            snapshot.environments_probe.CopyFrom(UNREADABLE)
        yield snapshot
        for _ in range(rng.choice([1, 1, 2])):
            if rng.random() < 0.2:
                name = rng.choice(list(HOST_FACTS))
                facts[name] = rng.choice(HOST_FACTS[name])
            else:
                index = rng.randrange(len(choices))
                present[index] = rng.choice(choices[index])


def outcome(server):
    """Return all that reports leave behind, less ids and times."""

    def timeless(message, *fields):
        for field in fields:
            message.ClearField(field)
        for verdict in getattr(message, "verdicts", ()):
            verdict.ClearField("host_id")
        return message

    with server.database.reading() as connection:
        rows = {
            table.name: connection.execute(table.select()).all()
            for table in (tables.alerts, tables.last_working, tables.verdict_changes, tables.hosts)
        }
    return (
        [
            (timeless(Alert.FromString(r.body), "id", "host_id", "started", "ended"), r.pending)
            for r in rows["alerts"]
        ],
        {(*row[1:5], bool(row.gone_since)) for row in rows["last_working"]},
        [(row.snapshot_id, Verdict.FromString(row.verdict)) for row in rows["verdict_changes"]],
        [(row.environment_labels, row.last_running) for row in rows["hosts"]],
    )
