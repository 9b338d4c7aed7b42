"""Installing the same release of a distribution again."""

from gpufleet_compat.addon import Addon
from gpufleet_compat.catalogue.addon_fit import ON_FRAMEWORK_INDEX
from gpufleet_compat.fixes import steps
from gpufleet_compat.model.findings import Fix
from gpufleet_proto.verdicts_pb2 import Step


def install_again(addon: Addon, advice: str, *first: Step) -> Fix:
    stack, version = addon.stack, addon.package.version
    pinned = f"{addon.name}=={version}" if version else addon.name
    shares_index = addon.is_framework or addon.name in ON_FRAMEWORK_INDEX
    index = stack.framework.index_arguments(version) if stack and shares_index else []
    if index or "+" not in version:
        step = steps.reinstall(pinned, index=index[-1] if index else "")
        return steps.fix(addon, advice, *first, step)
    # PyPI has no release with a local tag, and the files do not say what does.
    return Fix(f"{advice} Take {pinned} from where it came from.")
