"""XID events from the kernel's log. Reading it takes root or CAP_SYSLOG."""

import contextlib
import os
import re
import sys

from gpufleet_agent.hardware.nvml import recovery_action_named
from gpufleet_proto.facts_pb2 import XidEvent

MAX_EVENTS = 100

# A priority below 8 is the kernel's own. Lines that programs write get a higher one.
# After the address, a MIG instance may be named: "GPU-I:05 GPU-CI:00".
_XID = re.compile(
    rb"^[0-7],(\d+),[^;\n]*;NVRM: Xid \((?:PCI:)?([0-9a-f:]{10,16})(?: [^)\n]*)?\): (\d{1,4})\b"
    rb"(?:.*recovery action changed from .* to 0x([0-9a-f]{1,8}))?",
    re.M,
)
_RECOVERY_ACTION_CHANGED = 154


class KernelLog:
    def __init__(self, root: str) -> None:
        self._descriptor: int | None = None
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                self._descriptor = os.open(f"{root}/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)

    def new_events(self) -> list[XidEvent]:
        """Return the events since the last call. The first call reads the kernel's whole buffer."""
        events: dict[tuple[bytes, bytes], XidEvent] = {}
        while self._descriptor is not None and len(events) < MAX_EVENTS:
            try:
                records = os.read(self._descriptor, 1 << 16)
            except BrokenPipeError:
                continue  # Some records were overwritten before they were read.
            except OSError:
                break
            if not records:
                break
            # A failing card repeats one XID thousands of times.
            for record, address, xid, action in _XID.findall(records):
                event = XidEvent(record=int(record), xid=int(xid), pci_address=address.decode())
                if action and event.xid == _RECOVERY_ACTION_CHANGED:
                    event.recovery_action = recovery_action_named(int(action, 16))
                events[address, xid] = event
        return sorted(events.values(), key=lambda event: event.record)
