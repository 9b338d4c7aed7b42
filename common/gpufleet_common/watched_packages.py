"""The distributions that a known failure or the catalogue names, so that agents report them."""

# Those that can fail. Each is reported in full, whether or not it has compiled code.
CAN_FAIL = frozenset(
    """
    accelerate basicsr bitsandbytes chex datasets deepspeed diffusers dm-haiku fastai flash-attn
    flax mmdet mmdet3d mmpose mmsegmentation monai numba onnx optax peft pyannote-audio pyro-ppl
    pytorch-lightning pytorchvideo sentence-transformers speechbrain tensorboardx
    tensorflow-addons tensorflow-hub tensorflow-probability tensorflow-text tf-keras timm
    torch-geometric torchaudio torchmetrics torchtext torchvision transformers triton vllm xformers
    """.split()
)
# With those that they fail beside, or without. Of these, the version and requirements are enough.
WATCHED = CAN_FAIL | frozenset(
    """
    huggingface-hub jax jaxlib keras ml-dtypes mmcv mmcv-full numpy pillow protobuf pyarrow scipy
    setuptools tokenizers torchdata
    """.split()
)
