"""Listens for systemd-logind's sleep signal, and delays sleep while the agent says goodbye."""

import logging
import threading
from collections.abc import Callable

from jeepney import DBusAddress, DBusErrorResponse, MatchRule, message_bus, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

_LOGIND = DBusAddress(
    "/org/freedesktop/login1", "org.freedesktop.login1", "org.freedesktop.login1.Manager"
)
_CALL_SECONDS = 5

log = logging.getLogger(__name__)


def listen_for_sleep(on_sleep: Callable[[], None], on_wake: Callable[[], None]) -> None:
    threading.Thread(target=_listen, args=(on_sleep, on_wake), name="sleep", daemon=True).start()


def _listen(on_sleep: Callable[[], None], on_wake: Callable[[], None]) -> None:
    rule = MatchRule(
        type="signal",
        interface=_LOGIND.interface,
        member="PrepareForSleep",
        path=_LOGIND.object_path,
    )
    inhibit = new_method_call(
        _LOGIND, "Inhibit", "ssss", ("sleep", "gpufleet", "Saying goodbye to the server", "delay")
    )
    try:
        with (
            open_dbus_connection("SYSTEM", enable_fds=True) as bus,
            bus.filter(rule, bufsize=8) as signals,
        ):
            unwrap_msg(bus.send_and_get_reply(message_bus.AddMatch(rule), timeout=_CALL_SECONDS))
            while True:
                # logind waits, for a few seconds at most, until this descriptor is closed.
                with unwrap_msg(bus.send_and_get_reply(inhibit, timeout=_CALL_SECONDS))[0]:
                    while not bus.recv_until_filtered(signals).body[0]:
                        pass
                    on_sleep()
                while bus.recv_until_filtered(signals).body[0]:
                    pass
                on_wake()
    except (OSError, ValueError, RuntimeError, DBusErrorResponse) as error:
        log.debug("logind cannot be reached, so sleep will look like silence: %s", error)
