"""What the installer of a project would refuse, although pip would do it."""

from collections.abc import Sequence

from gpufleet_compat.fixes.installers import name_of, project_of
from gpufleet_compat.model.requirements import parse_requirements
from gpufleet_compat.model.versions import allows
from gpufleet_proto.facts_pb2 import Environment
from gpufleet_proto.verdicts_pb2 import Step


def obstacle_in_project(environment: Environment, steps: Sequence[Step]) -> str:
    """Return why the project's installer cannot take the steps, and what to do instead, or ""."""
    if not project_of(environment):
        return ""
    installs = [step for step in steps if step.action == "install" and not step.conda]
    for step in installs:
        if step.index and environment.manager == "pixi":
            return (
                f"pixi has no command for it: put {', '.join(step.packages)} in the manifest's "
                f'pypi-dependencies, with index = "{step.index}".'
            )
    texts = [text for step in installs for text in step.packages]
    wanted = {name_of(req.name): str(req.specifier) for req in parse_requirements(texts)}
    changed = {name_of(text) for step in steps for text in step.packages}
    for site in environment.sites:
        kept = {build.distribution for build in site.builds} - changed
        for package in (package for package in site.packages if package.name in kept):
            # An extra's requirements bind only a project that asks for the extra.
            binding = [text for text in package.requires if "extra" not in text]
            for required in parse_requirements(binding):
                name = name_of(required.name)
                pins = [s.version for s in required.specifier if s.operator == "=="]
                if pins and "*" not in pins[0] and not allows(wanted.get(name, ""), pins[0]):
                    return (
                        f"This project cannot have that, as {package.name} {package.version} "
                        f"requires {name}=={pins[0]}. Give {package.name} an environment of its "
                        "own, or move it to a release that agrees."
                    )
    return ""
