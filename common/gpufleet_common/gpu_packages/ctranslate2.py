"""CTranslate2, as read from its wheels 3.24, 4.4, 4.5 and 4.9."""

from gpufleet_common.gpu_packages.declaration import GpuPackage

PACKAGE = GpuPackage(
    name="ctranslate2",
    title="CTranslate2",
    distributions=r"ctranslate2",
    libraries=r"ctranslate2",
    dlls=r"ctranslate2",
    for_cpu="ctranslate2",
    bundled=(
        "ctranslate2.libs/libgomp*",
        "ctranslate2.libs/libcudnn*",
        "ctranslate2.libs/libctranslate2*",
        "ctranslate2/cudnn*.dll",
        "ctranslate2/ctranslate2.dll",
    ),
    extensions=("ctranslate2/_ext",),
    cuda_pattern=r"cublas(?:\.so\.|64_)(\d\d)",
    cuda_files=("ctranslate2.libs/libctranslate2*", "ctranslate2/ctranslate2.dll"),
    opens=("cublas",),
    # ctranslate2/specs/model_spec.py imports it if it is there.
    used_after="torch",
    # Their device is "auto" or "cuda" by default, and CTranslate2's own is "cpu".
    gpu_users=r"faster-whisper|whisperx|whisper-ctranslate2",
    not_opened="Library {name} is not found or cannot be loaded",
)
