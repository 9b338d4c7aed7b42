from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from dashboards.boards import finished
from dashboards.compatibility import compatibility
from dashboards.fleet import fleet_overview
from dashboards.gpus import gpus
from dashboards.host import host
from dashboards.register import register
from dashboards.usage import usage

_DASHBOARDS = {
    "fleet": fleet_overview,
    "compatibility": compatibility,
    "host": host,
    "gpus": gpus,
    "usage": usage,
    "register": register,
}


def generated() -> dict[Path, str]:
    encoder = JSONEncoder(sort_keys=True, indent=2)
    folder = Path(__file__).parent / "grafana"
    return {
        folder / f"{name}.json": encoder.encode(finished(dashboard())) + "\n"
        for name, dashboard in _DASHBOARDS.items()
    }


if __name__ == "__main__":
    for path, content in generated().items():
        path.write_text(content)
