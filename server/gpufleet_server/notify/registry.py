"""The channels that the settings ask for."""

from gpufleet_proto.errors import InputError
from gpufleet_server.notify.alert_kinds import require_kinds
from gpufleet_server.notify.apprise_channel import AppriseChannel
from gpufleet_server.notify.channel import Channel
from gpufleet_server.notify.chat import Chat
from gpufleet_server.notify.mail import Mail
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.settings import Groups, ServerSettings, Table

TYPES: dict[str, type[Channel]] = {cls.type: cls for cls in (Webhook, Chat, Mail, AppriseChannel)}


def configured_channels(settings: ServerSettings, groups: Groups) -> list[Channel]:
    listed = settings.tables.get("channel", [])
    contents = listed if isinstance(listed, list) else [listed]
    if settings.webhook:
        contents = [{"type": "webhook", "name": "webhook", "url": settings.webhook}, *contents]
    channels: dict[str, Channel] = {}
    for content in contents:
        table = Table("[[channel]]", content, _keys_of(*TYPES.values()))
        channel_type = TYPES[table.choice("type", TYPES)]
        name = table.text("name", channel_type.type)
        # The outbox finds a waiting message's channel by this name.
        if name in channels:
            raise InputError(f"Two channels are called '{name}'. Give each a 'name' of its own.")
        table = Table(f"the channel '{name}'", content, _keys_of(channel_type))
        channels[name] = channel = channel_type(name, table, settings.tables)
        groups.require(channel.groups)
        require_kinds(channel.kinds)
    return list(channels.values())


def _keys_of(*types: type[Channel]) -> list[str]:
    own = dict.fromkeys(key for cls in types for key in cls.keys)
    return ["type", "name", "groups", "kinds", *own]
