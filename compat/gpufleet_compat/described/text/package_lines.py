from gpufleet_compat.described.requirements.lines import PackageLines
from gpufleet_compat.described.text.stack_text import StackText

__all__ = ["PackageLines", "StackText"]
