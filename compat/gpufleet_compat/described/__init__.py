"""Stacks that are typed rather than installed, made into Snapshots for the same `judge`.

Each step imports only from those above it. The first module of each is its entry point.

1. Text to lines: `package_lines`, with `lines` and `structured`.
2. Lines to one requirement for each package: `merging`, with `packages`, `markers` and `ranges`.
3. Requirements to builds: `resolve`, with `conda` and `declared`.
4. Builds to the files that an agent would find: `environment`, with `synthetic_facts`.
5. Steps 2 to 4 in one call, which check, find and plan share: `installation`, with `installed`
   and `gpu_packages`.
6. The machine around it, as a Snapshot: `machine`, with `description`.
7. Verdicts: `snapshot`, with `notices` and `known_releases`.
"""
