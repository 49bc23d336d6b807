"""ONNX Runtime execution providers. Heavy imports are lazy, because `--help` imports this."""

import hashlib
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from speck_flow.errors import UserError

# In fallback order: each passes the operators that it does not support to the next.
RUNTIME_NAMES = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
PROVIDERS = ("auto", *reversed(RUNTIME_NAMES))
PROVIDER_HELP = "where ONNX Runtime runs the model; auto takes the one that measures fastest"
ENGINE_CACHE_DIRECTORY = "~/.cache/speck_flow/tensorrt"


def list_available_providers() -> list[str]:
    """List the providers of this ONNX Runtime build, CPU first. A GPU may still be absent."""
    import onnxruntime

    available = onnxruntime.get_available_providers()
    return [provider for provider in PROVIDERS if RUNTIME_NAMES.get(provider) in available]


def open_session(head_onnx: bytes, provider: str) -> Any:
    """Open a single-threaded session of `head_onnx` on exactly `provider`, or raise `UserError`."""
    import onnxruntime

    if provider not in (available := list_available_providers()):
        raise UserError(
            f"this ONNX Runtime has no {provider} provider",
            "install onnxruntime-gpu in its place (on a Jetson, the build for your JetPack), "
            f"or give one of: auto, {', '.join(available)}",
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    chain: list[Any] = [RUNTIME_NAMES[name] for name in available[available.index(provider) :: -1]]
    if provider == "tensorrt":
        chain[0] = chain[0], _configure_engine_cache(head_onnx, onnxruntime.__version__)
    try:
        with redirect_stdout(sys.stderr):  # ONNX Runtime prints fallback warnings to stdout
            session = onnxruntime.InferenceSession(head_onnx, options, chain)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        if provider == "cpu":
            raise UserError(
                f"ONNX Runtime cannot load the model ({error})", "export it again"
            ) from None
        raise make_provider_error(provider, error) from None
    if RUNTIME_NAMES[provider] not in session.get_providers():
        raise make_provider_error(provider, "ONNX Runtime fell back to another provider")
    session.disable_fallback()  # otherwise an error in flight would build another session
    return session


def make_provider_error(provider: str, cause: object) -> UserError:
    """Return the error for a GPU `provider` that failed with `cause`."""
    cache_hint = f", delete {ENGINE_CACHE_DIRECTORY} after an upgrade" * (provider == "tensorrt")
    return UserError(
        f"the {provider} provider does not run the model ({' '.join(str(cause).split())})",
        f"check the GPU's driver and libraries{cache_hint}, or give the provider cpu",
    )


def _configure_engine_cache(head_onnx: bytes, version: str) -> dict[str, Any]:
    """Return TensorRT options with a cache directory per runtime version and model hash.

    TensorRT builds engines slowly, and does not detect that a cached one is stale.
    """
    directory = (
        Path(ENGINE_CACHE_DIRECTORY).expanduser()
        / f"{version}-{hashlib.sha256(head_onnx).hexdigest()[:16]}"
    )
    directory.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(directory)}
