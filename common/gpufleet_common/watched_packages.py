"""The distributions that a known failure or the catalogue names, so that agents report them."""

# Those that can fail. Each is reported in full, whether or not it has compiled code.
CAN_FAIL = frozenset(
    """
    accelerate basicsr bitsandbytes chex datasets deepspeed diffusers dm-haiku flash-attn flax jax
    keras mmdet mmdet3d mmpose mmsegmentation numba optax orbax-checkpoint peft pyannote-audio
    pytorch-lightning pytorchvideo sentence-transformers speechbrain tensorflow-addons
    tensorflow-hub tensorflow-probability tensorflow-text tf-keras timm torchaudio torchdata
    torchmetrics torchtext torchvision transformers triton vllm xformers
    """.split()
)
# With those that they fail beside, or without. Of these, the version and requirements are enough.
WATCHED = CAN_FAIL | frozenset(
    """
    huggingface-hub jaxlib llvmlite ml-dtypes mmcv mmcv-full mmengine numpy pillow protobuf pyarrow
    pydantic scipy setuptools tokenizers
    """.split()
)
