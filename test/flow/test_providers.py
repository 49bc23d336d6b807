"""Selection of an ONNX Runtime provider. The GPUs are fakes that compute on the CPU."""

import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from speck_flow.core.signals import SpikeWindow
from speck_flow.errors import UserError
from speck_flow.flow import onnx_graph, providers
from speck_flow.flow.estimator import FlowEstimator
from speck_flow.flow.model import load_model

MODEL = load_model()
CPU, CUDA, TENSORRT = (providers.RUNTIME_NAMES[name] for name in ("cpu", "cuda", "tensorrt"))


@pytest.fixture
def install_fake_providers(monkeypatch, tmp_path):
    """Takes each provider's run time in seconds or failure mode; returns the requested chains."""
    real_session, requested_chains, now_s = onnxruntime.InferenceSession, [], [0.0]

    def install(behaviours):
        class FakeSession(real_session):
            def __init__(self, model, options, chain):
                requested_chains.append(chain)
                names = [entry if isinstance(entry, str) else entry[0] for entry in chain]
                self.behaviour = behaviours[names[0]]
                if self.behaviour == "raises":
                    raise RuntimeError("libcudnn.so.9:\ncannot open shared object file")
                self.names = names[1:] if self.behaviour == "falls back" else names
                super().__init__(model, options, [CPU])

            def get_providers(self):
                return self.names

            def run(self, *arguments):
                now_s[0] += self.behaviour  # "fails to run" raises here
                return super().run(*arguments)

            def run_with_iobinding(self, binding):
                assert self.names == [CPU], "a GPU would see only the first input"
                now_s[0] += self.behaviour
                super().run_with_iobinding(binding)

        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(behaviours))
        monkeypatch.setattr(onnxruntime, "InferenceSession", FakeSession)
        monkeypatch.setattr(time, "perf_counter", lambda: now_s[0])
        monkeypatch.setattr(providers, "ENGINE_CACHE_DIRECTORY", str(tmp_path))
        return requested_chains

    return install


def compute_flows(estimator):
    counts = np.random.default_rng(0).poisson(0.1, (8, 32, 16, 16)).astype(np.uint16)
    windows = (SpikeWindow(10_000 * (i + 1), i, frame) for i, frame in enumerate(counts))
    return np.array([estimator.step(window).flow_px_s for window in windows])


@pytest.mark.parametrize(
    ("seconds", "fastest"), [((1, 2, 3), "cpu"), ((2, 1, 3), "cuda"), ((2, 3, 1), "tensorrt")]
)
def test_auto_selects_the_fastest_provider_with_identical_flow(
    install_fake_providers, seconds, fastest
):
    expected = compute_flows(FlowEstimator(MODEL))
    install_fake_providers(dict(zip((CPU, CUDA, TENSORRT), seconds, strict=True)))
    estimator = FlowEstimator(MODEL, "auto")
    assert estimator.provider == fastest
    assert np.array_equal(compute_flows(estimator), expected) and expected.any()


def test_explicit_provider_is_used_and_caches_its_engine(install_fake_providers, tmp_path):
    requested_chains = install_fake_providers({CPU: 1, CUDA: 2, TENSORRT: 3})
    assert FlowEstimator(MODEL, "tensorrt").provider == "tensorrt"
    (((name, options), *rest),) = requested_chains
    assert [name, *rest] == [TENSORRT, CUDA, CPU] and options["trt_engine_cache_enable"]
    assert [Path(options["trt_engine_cache_path"])] == list(tmp_path.iterdir())


@pytest.mark.parametrize("fault", ["raises", "falls back", "fails to run"])
def test_failing_gpu_raises_if_explicit_and_warns_if_auto(install_fake_providers, capsys, fault):
    install_fake_providers({CPU: 1, CUDA: fault})
    with pytest.raises(UserError, match=r"^the cuda provider does not run .* the provider cpu$"):
        FlowEstimator(MODEL, "cuda")
    assert FlowEstimator(MODEL, "auto").provider == "cpu"
    out, err = capsys.readouterr()
    assert not out and err.startswith("continuing without cuda") and err.count("\n") == 1


def test_unavailable_provider_is_rejected(install_fake_providers):
    install_fake_providers({CPU: 1})
    with pytest.raises(UserError, match=r"no cuda provider; install onnxruntime-gpu.*auto, cpu$"):
        FlowEstimator(MODEL, "cuda")


def test_single_provider_is_not_timed(install_fake_providers, monkeypatch):
    install_fake_providers({CPU: 1})
    monkeypatch.delattr(onnx_graph, onnx_graph.measure_run_time_s.__name__)
    assert FlowEstimator(MODEL, "auto").provider == "cpu"


def test_firenet_rejects_gpu_providers():
    with pytest.raises(UserError, match="FireNet does not run on cuda"):
        FlowEstimator(load_model("firenet"), "cuda")


def test_provider_names_match_onnx_runtime():
    assert {CPU, CUDA, TENSORRT} <= set(onnxruntime.get_all_providers())
