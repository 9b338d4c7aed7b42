"""Who made the computer, and its serial, from the strings in its firmware."""

import re
from collections.abc import Mapping

from gpufleet_agent.system import files
from gpufleet_proto.facts_pb2 import Machine

# By Linux's names for them. None is a string that could not be read.
Strings = Mapping[str, str | None]

# What firmware holds until a maker fills it in, in lower case and with only letters and digits.
_PLACEHOLDER = re.compile(
    r"tobefilled.*|default(string)?|oem.{0,12}|none|null|na|empty|invalid|unknown|undefined"
    r"|not(specified|applicable|available|defined|present|provided|set|settable)|fillbyoem"
    r"|no(asset(tag|information)|dimm|serial.*)|(type\d)?(system|chassis|(base|main)?board|module)?"
    r"(manufacturer?|vendor(name)?|(product)?name|product|version|sernum|serial(num(ber)?)?"
    r"|assettag(num(ber)?)?|partnum(ber)?|tag)\d{0,2}|(asset|sys|mb)?0?12345678(90?)?"
    r"|0123456789abcdef|atn1234567890\d*|0*|f{4,}|x+|(?P<digit>\d)(?P=digit){5,}"
)
_SERIALS = ("product_serial", "chassis_serial", "board_serial")
_MAX_CHARACTERS = 128


def meaningful(text: str | None) -> str | None:
    """Return the string tidied, or None if it is blank or a placeholder."""
    text = " ".join("".join(c for c in text or "" if c.isprintable() and c != "\ufffd").split())
    is_placeholder = _PLACEHOLDER.fullmatch(re.sub(r"[\W_]", "", text.lower()))
    return None if is_placeholder else text[:_MAX_CHARACTERS]


def machine_of(strings: Strings) -> Machine:
    def first(*names: str) -> str | None:
        return next(filter(None, (meaningful(strings.get(name)) for name in names)), None)

    machine = Machine(
        maker=first("sys_vendor"),
        model=first("product_name"),
        serial=first(*_SERIALS),
        asset_tag=first("chassis_asset_tag", "board_asset_tag"),
        bios_version=first("bios_version"),
        bios_date=_iso_date(first("bios_date")),
    )
    # A computer that was built from parts is known by its main board.
    if not machine.model and (board := first("board_name")):
        machine.MergeFrom(Machine(maker=first("board_vendor"), model=board))
    # Lenovo's product name is an order code.
    if machine.maker.lower() == "lenovo" and (name := first("product_version")):
        machine.model = f"{name} ({machine.model})" if machine.model else name
    if machine.serial:
        probe = files.read()
    elif not strings:
        probe = files.unreadable("the firmware's tables cannot be seen")
    elif any(strings.get(name, "") is None for name in _SERIALS):
        probe = files.unreadable("only root can read it")
    else:
        probe = files.absent()
    machine.serial_probe.CopyFrom(probe)
    return machine


def _iso_date(text: str | None) -> str | None:
    """SMBIOS writes the month first."""
    date = re.fullmatch(r"(\d\d)/(\d\d)/(\d{4})", text or "")
    return f"{date[3]}-{date[1]}-{date[2]}" if date else text
