# gpufleet's server. The build context is the repository's root.
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY agent agent
COPY api api
COPY cli cli
COPY common common
COPY compat compat
COPY docs docs
COPY proto proto
COPY server server
RUN python -m venv /opt/gpufleet/venv \
    && /opt/gpufleet/venv/bin/pip install --no-cache-dir ".[server]"

FROM python:3.12-slim
# A new volume takes the owner of the folder that it is first mounted on.
RUN useradd --uid 10001 --create-home gpufleet \
    && install -d -o gpufleet -g gpufleet /var/lib/gpufleet /srv/for-prometheus /srv/for-grafana
COPY --from=build /opt/gpufleet/venv /opt/gpufleet/venv
COPY deploy/compose/hand_over.py /opt/gpufleet/hand_over.py
COPY dashboards/grafana /opt/gpufleet/dashboards
ENV PATH=/opt/gpufleet/venv/bin:$PATH
USER 10001
EXPOSE 7440 7441
CMD ["gpufleet", "server"]
