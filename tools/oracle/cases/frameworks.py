"""TensorFlow, PyTorch and JAX by themselves.

Installs that share downloads stand together, since the cache is emptied as it fills.
"""

from tools.oracle.case import Case, Install
from tools.stand_in import Card

_TURING = Card("NVIDIA GeForce RTX 2080", "7.5")
_KEPLER = Card("GeForce GTX 760", "3.0")


def _shadowed(name: str, requirement: str, folder: str, *, works: bool) -> Case:
    """Return a case with another copy of a library in the home, and on LD_LIBRARY_PATH."""
    script = f"pip --no-deps --target ~/other {requirement}"
    return Case(name, works, script, f"export LD_LIBRARY_PATH=~/other/nvidia/{folder}/lib")


_CUDNN_9_1 = "nvidia-cudnn-cu12==9.1.0.70"
_JITLINK_12_1 = "nvidia-nvjitlink-cu12==12.1.105"
_CONDA_LIB = "on_activation 'export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$CONDA_PREFIX/lib/'"
_SAVED_VARIABLE = r"""
echo "{\"env_vars\": {\"LD_LIBRARY_PATH\": \"$ENV/lib\"}}" > "$ENV/conda-meta/state"
"""
# As TensorFlow's install guide had it for 2.12 and 2.13.
_GUIDE = """
pip nvidia-cudnn-cu11==8.6.0.163
on_activation \
  'CUDNN_PATH=$(dirname $(python -c "import nvidia.cudnn;print(nvidia.cudnn.__file__)"))' \
  'export LD_LIBRARY_PATH=$CONDA_PREFIX/lib/:$CUDNN_PATH/lib:$LD_LIBRARY_PATH'
"""

INSTALLS = (
    Install(
        "tensorflow",
        """conda create python=3.7 pip cudatoolkit=10.0 cudnn=7.6
        "$ENV/bin/python" -m pip install -q tensorflow-gpu==1.15.5 'protobuf<3.21'""",
        (
            Case("tf-1.15", True, card=_TURING),
            Case(
                "tf-1.15-no-cudnn", False, 'micromamba remove -y -p "$ENV" -f cudnn', card=_TURING
            ),
        ),
    ),
    Install(
        "tensorflow",
        """conda create python=2.7 pip
        "$ENV/bin/python" -m pip install -q --prefer-binary tensorflow-gpu==1.8.0""",
        (
            Case("tf-1.8-python-2.7", False, card=_TURING),
            Case(
                "tf-1.13-python-2.7",
                False,
                '"$ENV/bin/python" -m pip install -q --prefer-binary tensorflow-gpu==1.13.1',
                card=_TURING,
            ),
        ),
    ),
    Install(
        "tensorflow",
        "conda create python=3.10 pip cudatoolkit=11.8 cudnn=8.9; pip tensorflow==2.10.1 'numpy<2'",
        (
            Case("tf-2.10-no-variables", False),
            Case("tf-2.10-activate.d", True, _CONDA_LIB),
            Case("tf-2.10-saved-variable", True, _SAVED_VARIABLE),
            Case(
                "tf-2.10-user-numpy-2", False, f"{_CONDA_LIB}; pip --prefix ~/.local numpy==2.0.2"
            ),
            Case("tf-2.10-card-too-old", False, _CONDA_LIB, card=_KEPLER, driver="470.256.02"),
        ),
    ),
    Install(
        "tensorflow",
        "conda create python=3.10 pip cudatoolkit=11.8; pip tensorflow==2.13.1",
        (
            Case("tf-2.13-install-guide", True, _GUIDE),
            Case("tf-2.13-no-libcuda.so", False, f'{_GUIDE}rm "$SCRATCH/driver/libcuda.so"'),
        ),
    ),
    Install(
        "tensorflow",
        "conda create python=3.11 'tensorflow=2.14.0=cuda118*'",
        (Case("tf-2.14-conda-forge", True),),
    ),
    Install(
        "torch",
        "conda create python=3.10 'pytorch=2.1.2=cuda118*' 'numpy<2'",
        (Case("torch-2.1-conda-forge", True),),
    ),
    Install("tensorflow", "venv 3.10; pip tensorflow==2.13.1", (Case("tf-2.13-plain", False),)),
    Install(
        "torch",
        "venv 3.10; pip torch==2.1.2 'numpy<2'",
        (
            Case("torch-2.1", True),
            Case("torch-2.1-no-cudnn", False, 'uv pip uninstall -p "$ENV" nvidia-cudnn-cu12'),
        ),
    ),
    Install(
        "torch",
        "venv 3.12; pip torch==2.6.0 numpy",
        (
            Case("torch-2.6", True),
            _shadowed("torch-2.6-nvjitlink-on-path", _JITLINK_12_1, "nvjitlink", works=True),
            Case(
                "torch-2.6-no-cusparselt",
                False,
                'uv pip uninstall -p "$ENV" nvidia-cusparselt-cu12',
            ),
        ),
    ),
    Install(
        "torch",
        "venv 3.12; pip torch numpy",
        (
            Case("torch-newest", True),
            _shadowed("torch-newest-cudnn-on-path", _CUDNN_9_1, "cudnn", works=True),
            Case("torch-newest-no-cufft", False, 'uv pip uninstall -p "$ENV" nvidia-cufft'),
        ),
    ),
    Install(
        "jax",
        "venv 3.12; pip 'jax[cuda12]==0.4.30'",
        (
            Case("jax-0.4.30", True),
            Case("jax-0.4.30-no-cufft", True, 'uv pip uninstall -p "$ENV" nvidia-cufft-cu12'),
        ),
    ),
    Install(
        "jax",
        "venv 3.12; pip 'jax[cuda12]'",
        (
            Case("jax-newest", True),
            Case("jax-newest-old-plugin", False, "pip jax-cuda12-plugin==0.6.2"),
            _shadowed("jax-newest-cudnn-on-path", _CUDNN_9_1, "cudnn", works=True),
        ),
    ),
    Install(
        "tensorflow",
        "venv 3.12; pip 'tensorflow[and-cuda]' 'numpy<2.6'",
        (Case("tf-newest", True), Case("tf-newest-numpy-2.6", False, "pip numpy==2.6.0")),
    ),
    Install(
        "tensorflow",
        "venv 3.12; pip 'tensorflow[and-cuda]==2.21.0' 'numpy<2.6'",
        (Case("tf-2.21", False),),
    ),
    Install(
        "tensorflow",
        "venv 3.12; pip 'tensorflow[and-cuda]==2.18.0'",
        (
            Case("tf-2.18", True),
            Case("tf-2.18-cudnn-9.1", False, f"pip {_CUDNN_9_1}"),
            Case("tf-2.18-cudnn-cu13", False, "pip --no-deps nvidia-cudnn-cu13==9.13.0.50"),
            _shadowed("tf-2.18-cudnn-on-path", _CUDNN_9_1, "cudnn", works=False),
            Case("tf-2.18-cpu-over-it", False, "pip tensorflow-cpu==2.18.0"),
        ),
    ),
    Install("tensorflow", "venv 3.12; pip tensorflow==2.18.0", (Case("tf-2.18-plain", False),)),
    Install(
        "tensorflow",
        "venv 3.11; pip 'tensorflow[and-cuda]==2.15.1'",
        (Case("tf-2.15.1", True),),
    ),
    Install(
        "tensorflow",
        "venv 3.12; pip 'tensorflow[and-cuda]==2.16.1'",
        (Case("tf-2.16.1", False),),
    ),
    Install(
        "jax",
        "conda create python=3.10 jax 'jaxlib=0.6.0=cuda126*'",
        (Case("jax-0.6-conda-forge", True),),
    ),
)
