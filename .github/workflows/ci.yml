name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - name: Free disk space for the real frameworks that the tests install
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL

      - uses: actions/checkout@v4
        with:
          path: gpufleet
          persist-credentials: false

      - name: Check out Grafana's JSON Schemas
        uses: actions/checkout@v4
        with:
          repository: grafana/grafana-foundation-sdk
          ref: b3d52a7cbaffff15aeada9a7dbc55be1a417bdab # v0.0.18
          sparse-checkout: jsonschema
          path: grafana-sdk
          persist-credentials: false

      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none

      # Debian, because Ubuntu ships Chromium only as a snap. Privileged, because the tests
      # create namespaces and mount tmpfs and FUSE file systems. `docker run` instead of
      # `container:`, so that the first step can clean the runner's own disk.
      - name: Run .ci/run
        run: |
          docker run --rm --init --privileged --shm-size 2g \
            --volume "$PWD/gpufleet:/source:ro" \
            --volume "$PWD/grafana-sdk/jsonschema:/grafana-schemas:ro" \
            --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba:ro" \
            --env GRAFANA_SCHEMAS=/grafana-schemas \
            python:3.11-bookworm \
            bash -c 'cp -r /source /opt/source && /opt/source/.ci/run'
