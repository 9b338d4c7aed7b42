"""Any GPU package, as its declaration describes it."""

from dataclasses import replace

from gpufleet_common.gpu_packages.declaration import CudaBuild
from gpufleet_compat.catalogue import nvidia
from gpufleet_compat.frameworks.base import Framework
from gpufleet_compat.frameworks.install import Install
from gpufleet_compat.frameworks.loading import preload
from gpufleet_compat.frameworks.needs import Needs
from gpufleet_compat.loader.glibc import LoadedLibrary, Process


class Generic(Framework):
    def needs(self, install: Install) -> Needs:
        needs, wheel = super().needs(install), self._declared_build(install)
        if not wheel:
            return needs
        return replace(needs, opens=wheel.opens, sass=wheel.sass, ptx=wheel.ptx, cudnn=wheel.cudnn)

    def load(self, process: Process, install: Install, needs: Needs) -> LoadedLibrary:
        wheel = self._declared_build(install)
        # A build that is not declared may have such a search too.
        if wheel and not wheel.searches_for_cuda:
            return super().load(process, install, needs)
        linked = [name for entry in install.build.entry_points for name in entry.needed]
        preload(process, install, [*map(nvidia.library_of, [*linked, *needs.opens])], needs.cuda)
        caller = super().load(process, install, needs)
        for name, missing in process.missing.items():
            if copies := process.files.copies(name):
                doubt = f"its own search for CUDA may find {copies[0][1].path}"
                process.missing[name] = replace(missing, doubts=(*missing.doubts, doubt))
        return caller

    def _declared_build(self, install: Install) -> CudaBuild | None:
        build = install.build
        for wheel in self.package.builds:
            pairs = ((build.version, wheel.version), (build.cuda_version, wheel.cuda))
            is_covered = all(f"{version}.".startswith(f"{prefix}.") for version, prefix in pairs)
            if is_covered and wheel.os == install.os and install.is_published_wheel:
                return wheel
        return None
