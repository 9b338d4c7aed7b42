"""Where a table's row leads: to the evidence on the built-in page, or to another dashboard."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import dashboard

FLEET_UID = "gpufleet-fleet"
COMPATIBILITY_UID = "gpufleet-compatibility"
HOST_UID = "gpufleet-host"
GPUS_UID = "gpufleet-gpus"
USAGE_UID = "gpufleet-usage"
REGISTER_UID = "gpufleet-register"


@dataclass(frozen=True)
class Link:
    title: str
    url: str

    def built(self) -> dashboard.DashboardLink:
        return (
            dashboard.DashboardLink(self.title)
            .url(self.url)
            .target_blank(self.url.startswith("${page"))
        )


def _cell(label: str) -> str:
    return f"${{__data.fields.{label}:percentencode}}"


def _page(title: str, path: str) -> Link:
    return Link(title, f"${{page:raw}}{path}")


def _dashboard(title: str, uid: str, variable: str, label: str) -> Link:
    kept = "${datasource:queryparam}&${group:queryparam}&${page:queryparam}&${__url_time_range}"
    return Link(title, f"/d/{uid}?var-{variable}={_cell(label)}&{kept}")


def environments_with(label: str) -> list[Link]:
    return [_dashboard("These environments", COMPATIBILITY_UID, label, label)]


HOST_PAGE = _page("Its GPUs and changes, on gpufleet's page", f"/host?name={_cell('hostname')}")
HOST = [_dashboard("Its dashboard", HOST_UID, "host", "hostname"), HOST_PAGE]
ENVIRONMENT = [
    _page(
        "The evidence and the fix",
        f"/environment?host={_cell('hostname')}&owner={_cell('owner')}&name={_cell('environment')}",
    )
]
ALERTS = [_page("What changed, and how to undo it", "/alerts")]
FLEET_PAGE = _page("gpufleet's page", "/")
USAGE_PAGE = _page("Any period, on gpufleet's page", "/usage")
REGISTER_PAGE = _page("Rooms and owners, on gpufleet's page", "/register")
CHOSEN_HOST_PAGE = _page("This host on gpufleet's page", "/host?name=${host:percentencode}")
