"""The files of NVIDIA's container toolkit, under a host root."""

from tests.support.trees import write

LIBRARIES = "/usr/lib/x86_64-linux-gnu"


def install_toolkit(root):
    for program in ("nvidia-container-runtime-hook", "nvidia-ctk", "nvidia-cdi-hook"):
        write(root / "usr/bin" / program)


def spec_for(driver):
    nodes = {"deviceNodes": [{"path": "/dev/nvidia0"}]}
    libcuda = f"{LIBRARIES}/libcuda.so.{driver}"
    hook = {"path": "/usr/bin/nvidia-cdi-hook", "args": ["nvidia-cdi-hook", "enable-cuda-compat"]}
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [{"name": name, "containerEdits": nodes} for name in ("0", "all")],
        "containerEdits": {
            "hooks": [{"hookName": "createContainer", **hook}],
            "mounts": [{"hostPath": libcuda, "containerPath": libcuda}],
        },
    }
