"""What the lab owns: its machines and cards, with their serial numbers."""

from grafana_foundation_sdk.builders import dashboard

from dashboards import links
from dashboards.boards import board, group_variable
from dashboards.panels import WARNING, Panel, amount, number
from dashboards.promql import (
    GPU,
    HOST,
    extended,
    in_group,
    measured,
    newest,
    once,
    series,
    with_card,
)
from dashboards.tables import Measure, listing, tally

_MACHINE = {
    "maker": "Maker",
    "model": "Model",
    "serial": "Serial",
    "asset_tag": "Asset tag",
    "bios_version": "BIOS",
    "secure_boot": "Secure Boot",
}
_BOARD = {"serial": "Serial", "part_number": "Part number", "vbios": "VBIOS"}
_HOSTS = in_group(f"group by (hostname) ({series('host_info')})")
_CARDS = in_group(newest(series("gpu_info"), GPU, "name"))
_MEMORY = once(series("gpu_memory_total_bytes"), GPU)
# Newer cards remap rows, and older ones retire pages.
_REPAIRS = f"{once(series('gpu_remapped_rows'), GPU)} or {once(series('gpu_retired_pages'), GPU)}"


def register() -> dashboard.Dashboard:
    rows = {"": [*_totals(), *_lists()]}
    return board("GPU register", links.REGISTER_UID, [group_variable()], links.REGISTER_PAGE, rows)


def _totals() -> list[Panel]:
    tiles = [
        number("Hosts", "All that have reported, and are not retired.", _HOSTS),
        number("GPUs", "In those hosts.", _CARDS),
        amount(
            "GPU memory", "Of the cards that state it.", f"sum({in_group(_MEMORY)})", "bytes"
        ).decimals(1),
        number(
            "Cards with repairs",
            "With remapped rows or retired pages.",
            in_group(f"({_REPAIRS}) > 0"),
            alarm=WARNING,
        ),
    ]
    return [tile.span(6) for tile in tiles]


def _lists() -> list[Panel]:
    machines = extended(_HOSTS, HOST, ", ".join(_MACHINE), series("host_machine_info"))
    memory = once(series("host_memory_total_bytes"), HOST)
    cards = with_card(extended(_CARDS, GPU, ", ".join(_BOARD), series("gpu_board_info")))
    return [
        tally("Cards by model", _CARDS, {"name": "GPU"}, "Cards").span(12).height(9),
        tally("Machines by model", machines, {"maker": "Maker", "model": "Model"}, "Hosts")
        .span(12)
        .height(9),
        listing(
            "Machines",
            [Measure("Memory", measured(machines, HOST, memory), "bytes", decimals=None)],
            {"hostname": "Host", **_MACHINE},
        )
        .span(24)
        .height(14),
        listing(
            "Cards",
            [
                Measure("Memory", measured(cards, GPU, _MEMORY), "bytes", decimals=None),
                Measure("Repairs", measured(cards, GPU, _REPAIRS)),
            ],
            {"hostname": "Host", "name": "GPU", **_BOARD, "card": "UUID"},
            description="Repairs are remapped rows or retired pages. GeForce cards have no serial.",
        )
        .span(24)
        .height(14),
    ]
