from gpufleet_cli.render.find import show_free_gpus
from gpufleet_proto.fleet_pb2 import FindReply


def test_cards_whose_uuids_start_alike_are_told_apart(capsys):
    uuids = [f"GPU-00000000-0000-0000-0000-00000000000{slot}" for slot in (1, 2)]
    gpus = [{"host": "ws-01", "status": "ok", "uuid": uuid} for uuid in uuids]
    show_free_gpus(FindReply(gpus=gpus, total=2), 0)
    rows = capsys.readouterr().out.splitlines()[1:3]
    assert [row.split()[-1] for row in rows] == uuids
