"""Device and precision selection."""

import torch
from accelerate import Accelerator


def create_accelerator() -> Accelerator:
    """Use a GPU if there is one, all of torchrun's processes, and bfloat16 if the hardware supports it."""
    has_gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    if torch.cuda.is_available():
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bf16 = not has_gpu and torch.cpu._is_avx512_bf16_supported()
    return Accelerator(cpu=not has_gpu, mixed_precision="bf16" if has_bf16 else "no")
