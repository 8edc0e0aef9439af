"""Creates onnxruntime sessions that send no telemetry, idle between frames, and use the configured provider."""

import os

import cv2

from leafwatch.errors import SettingsError
from leafwatch.model_card import Provider

# onnxruntime sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as onnxruntime  # an explicit re-export

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
# The required package, and the execution providers by priority: a later one runs the operators that the first lacks.
PROVIDERS = {
    "cpu": ("onnxruntime", [CPU_PROVIDER]),
    "cuda": ("onnxruntime-gpu", [CUDA_PROVIDER, CPU_PROVIDER]),
    "tensorrt": ("onnxruntime-gpu", ["TensorrtExecutionProvider", CUDA_PROVIDER, CPU_PROVIDER]),
    "openvino": ("onnxruntime-openvino", ["OpenVINOExecutionProvider", CPU_PROVIDER]),
}


def count_usable_cores() -> int:
    """Return OpenCV's count, which respects both CPU affinity and container quotas."""
    return cv2.getNumberOfCPUs()


def open_session(
    content: bytes, threads: int | None, provider: Provider, has_fixed_input_size: bool = False
) -> onnxruntime.InferenceSession:
    package, execution_providers = PROVIDERS[provider]
    if execution_providers[0] not in onnxruntime.get_available_providers():
        raise SettingsError(f"models.provider is {provider}, which this onnxruntime lacks; {package} has it")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or count_usable_cores()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # spin between layers, sleep between frames
    options.enable_mem_pattern = has_fixed_input_size  # it caches an allocation plan for every input size
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(content, options, providers=execution_providers)
    if session.get_providers()[0] != execution_providers[0]:  # onnxruntime only warns, and falls back
        raise SettingsError(f"models.provider is {provider}, which did not start; check its driver and libraries")
    session.disable_fallback()
    return session
