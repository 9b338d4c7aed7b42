"""The channels that the settings ask for."""

from gpufleet_proto.errors import InputError
from gpufleet_server.notify.alert_kinds import require_kinds
from gpufleet_server.notify.channel import Channel
from gpufleet_server.notify.chat import Chat
from gpufleet_server.notify.mail import Mail
from gpufleet_server.notify.webhook import Webhook
from gpufleet_server.settings import Groups, ServerSettings, Table

TYPES: dict[str, type[Channel]] = {one.type: one for one in (Webhook, Chat, Mail)}


def configured_channels(settings: ServerSettings, groups: Groups) -> list[Channel]:
    listed = settings.tables.get("channel", [])
    contents = listed if isinstance(listed, list) else [listed]
    if settings.webhook:
        contents = [{"type": "webhook", "name": "webhook", "url": settings.webhook}, *contents]
    channels: dict[str, Channel] = {}
    for content in contents:
        keys = ["type", "name", "groups", "kinds"]
        table = Table(
            "[[channel]]", content, [*keys, *(key for one in TYPES.values() for key in one.keys)]
        )
        channel_type = TYPES.get(table.text("type").lower())
        if not channel_type:
            raise table.error(f"needs 'type' as one of {', '.join(TYPES)}.")
        name = table.text("name", channel_type.type)
        # The outbox finds a waiting message's channel by this name.
        if name in channels:
            raise InputError(f"Two channels are called '{name}'. Give each a 'name' of its own.")
        table = Table(f"the channel '{name}'", content, [*keys, *channel_type.keys])
        channels[name] = channel = channel_type(name, table, settings.tables)
        groups.require(channel.groups)
        require_kinds(channel.kinds)
    return list(channels.values())
