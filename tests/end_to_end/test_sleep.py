"""The agent on a real D-Bus, with this test in logind's place."""

import os
import select

from jeepney import DBusAddress, HeaderFields, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection

from tests.support.programs import require
from tests.support.services import Agent, Process, Server, wait_until

LOGIND = DBusAddress(
    "/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager"
)


def grant_delay(bus):
    """Return a descriptor that becomes readable when the agent lets the machine sleep."""
    while (call := bus.receive(timeout=60)).header.fields.get(HeaderFields.member) != "Inhibit":
        pass
    ours, theirs = os.pipe()
    bus.send(new_method_return(call, "h", (theirs,)))
    os.close(theirs)
    return ours


def test_the_agent_says_goodbye_before_the_machine_sleeps_and_is_back_when_it_wakes(
    station, started
):
    def presence():
        return [row["presence"] for row in server.series("gpufleet_host_presence")]

    address = f"unix:path={station.folder}/bus"
    started(
        Process(
            [require("dbus-daemon"), "--session", f"--address={address}"],
            station.folder / "bus.log",
        )
    )
    bus = started(wait_until(lambda: open_dbus_connection(address, enable_fds=True)))
    bus.send_and_get_reply(message_bus.RequestName(LOGIND.bus_name))
    station.variables["DBUS_SYSTEM_BUS_ADDRESS"] = address
    server = started(Server(station))
    started(Agent(station, server.token()))
    delay = grant_delay(bus)
    wait_until(lambda: presence() == ["online"])

    bus.send(new_signal(LOGIND, "PrepareForSleep", "b", (True,)))
    assert select.select([delay], [], [], 60)[0]
    assert presence() == ["off"]
    bus.send(new_signal(LOGIND, "PrepareForSleep", "b", (False,)))
    os.close(grant_delay(bus))
    wait_until(lambda: presence() == ["online"])
