"""CUDA and cuDNN from environment modules. The real runs need Debian's lmod."""

from tools.oracle.case import Case, Install

# pip's NVIDIA folders become two modules, and another CUDA module has nothing in it.
_SITE = r"""
mkdir -p ~/apps/old ~/modules/{CUDA,cuDNN}
mv "$SITE"/nvidia ~/apps/ && rm -r "$SITE"/nvidia_*.dist-info
for part in ~/apps/nvidia/{cublas,cuda_*,cufft,curand,cusolver,cusparse,nccl,nvjitlink}; do
    echo "prepend_path('LD_LIBRARY_PATH', pathJoin('$part', 'lib'))"
done > ~/modules/CUDA/12.5.lua
cat >> ~/modules/CUDA/12.5.lua <<END
prepend_path("PATH", "$HOME/apps/nvidia/cuda_nvcc/bin")
setenv("XLA_FLAGS", "--xla_gpu_cuda_data_dir=$HOME/apps/nvidia/cuda_nvcc")
END
echo "prepend_path('LD_LIBRARY_PATH', '$HOME/apps/old')" > ~/modules/CUDA/11.8.lua
printf '%s\n' '#%Module' 'if { ![ is-loaded CUDA ] } { module load CUDA }' \
    'prepend-path LD_LIBRARY_PATH $env(HOME)/apps/nvidia/cudnn/lib' > ~/modules/cuDNN/9.3
"""
_LOGIN = ". /usr/share/lmod/lmod/init/bash; module use ~/modules"


def _case(name: str, activation: str, change: str = "", *, works: bool) -> Case:
    script = f'{_SITE}\necho "{activation}" >> "$ENV/bin/activate"\n{change}'
    return Case(name, works, script, _LOGIN)


INSTALLS = (
    Install(
        "tensorflow",
        "venv 3.11; pip 'tensorflow[and-cuda]==2.18.1'",
        (
            _case("module-loaded", "module load cuDNN", works=True),
            _case("module-not-loaded", "", works=False),
            _case(
                "module-other-default",
                "ml cuDNN",
                "ln -s 11.8.lua ~/modules/CUDA/default",
                works=False,
            ),
        ),
    ),
)
