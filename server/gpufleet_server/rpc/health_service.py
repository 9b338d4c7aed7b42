"""gRPC's standard health service, for load balancers. Like /healthz, it takes no token."""

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

from gpufleet_proto import agent_pb2, fleet_pb2
from gpufleet_server.store.database import Database

_SERVICES = [
    health.OVERALL_HEALTH,
    *(
        service.full_name
        for module in (agent_pb2, fleet_pb2)
        for service in module.DESCRIPTOR.services_by_name.values()
    ),
]


class HealthService:
    def __init__(self, rpc: grpc.Server, database: Database) -> None:
        self._database = database
        self._servicer = health.HealthServicer()
        self._is_serving: bool | None = None
        self.refresh()
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, rpc)

    def refresh(self) -> None:
        is_serving, answer = not self._database.problem(), health_pb2.HealthCheckResponse
        if is_serving != self._is_serving:
            self._is_serving = is_serving
            for name in _SERVICES:
                self._servicer.set(name, answer.SERVING if is_serving else answer.NOT_SERVING)

    def close(self) -> None:
        self._servicer.enter_graceful_shutdown()
