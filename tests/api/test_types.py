"""The public dictionaries have the keys and types of the messages that they are made from."""

import pytest
from google.protobuf.message_factory import GetMessageClass

from gpufleet import types
from gpufleet_proto import fleet_pb2, verdicts_pb2
from gpufleet_proto.as_json import as_json

DICTIONARIES = {
    verdicts_pb2.Change: types.Change,
    verdicts_pb2.Finding: types.Finding,
    verdicts_pb2.Step: types.Step,
    verdicts_pb2.Verdict: types.Verdict,
    fleet_pb2.Alert: types.Alert,
    fleet_pb2.FindReply: types.FindResult,
    fleet_pb2.HistoryEntry: types.HistoryEntry,
    fleet_pb2.HostSummary: types.Host,
    fleet_pb2.UsageReply: types.UsageResult,
    fleet_pb2.UsageRow: types.UsageRow,
    fleet_pb2.RegisteredGpu: types.RegisteredGpu,
    fleet_pb2.RegisteredHost: types.RegisteredHost,
    fleet_pb2.Vacancy: types.FreeGpu,
}


def item_type(field):
    if field.message_type:
        return DICTIONARIES.get(GetMessageClass(field.message_type), types.Details)
    scalars = {field.TYPE_STRING: str, field.TYPE_BOOL: bool, field.TYPE_DOUBLE: float}
    return scalars.get(field.type, int)


def annotation(field, default):
    if isinstance(default, dict):
        return dict[str, item_type(field.message_type.fields_by_name["value"])]
    if isinstance(default, list):
        return list[item_type(field)]
    return item_type(field) | None if field.has_presence else item_type(field)


@pytest.mark.parametrize("message", DICTIONARIES, ids=lambda message: message.__name__)
def test_a_dictionary_matches_its_message(message):
    fields = zip(message.DESCRIPTOR.fields, as_json(message()).items(), strict=True)
    expected = {key: annotation(field, default) for field, (key, default) in fields}
    assert DICTIONARIES[message].__annotations__ == expected
