"""Spectra against NumPy, SciPy and transformers."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import opspec


@pytest.fixture(autouse=True)
def repeatable():
    torch.manual_seed(0)


def assert_near(ours, theirs, share=1e-5):
    theirs = torch.as_tensor(theirs).to(ours.dtype)
    assert_close(ours, theirs, rtol=0, atol=share * theirs.abs().max().item())


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("call", [(), (5, 1, "ortho"), (12, 0, "forward")])
def test_transforms_are_numpys_at_any_length(name, call):
    dtype = "float64" if name == "rfft" else "complex128"
    model = opspec.network(f"x[B, T]:{dtype} -> out\n{name}{call}", dtype="float64")
    for length in (2, 9):
        x = torch.randn(3, length, dtype=getattr(torch, dtype))
        assert_near(model(x), getattr(np.fft, name)(x.numpy(), *call), 1e-12)


@pytest.mark.parametrize("window", ["rectangular", "hann", "hamming", "blackman", "bartlett"])
def test_named_windows_are_scipys(window):
    signal = pytest.importorskip("scipy.signal")
    model = opspec.network(f"x[B, T] -> out\nstft(10, window_fn='{window}', center=False)")
    x = torch.randn(2, 10)
    assert_near(model(x)[..., 0], np.fft.rfft(x.numpy() * signal.get_window(window, 10)))


@pytest.mark.parametrize("mel_scale", ["htk", "slaney"])
@pytest.mark.parametrize("norm", [None, "slaney"])
@pytest.mark.parametrize(
    ("rate", "n_fft", "window", "low", "high", "power"),
    [(16000, 400, 400, 0, 8000, 2.0), (22050, 512, 320, 1200, 7600, 1.0)],
)
def test_mel_spectrogram_is_transformers(mel_scale, norm, rate, n_fft, window, low, high, power):
    audio = pytest.importorskip("transformers.audio_utils")
    model = opspec.network(f"""
        x[T] -> out
        mel_spectrogram(
            {rate}, {n_fft}, {window}, 100, f_min={low}, f_max={high}, n_mels=40, power={power},
            norm={norm!r}, mel_scale={mel_scale!r},
        )
    """)
    x = torch.randn(3001)
    filters = audio.mel_filter_bank(n_fft // 2 + 1, 40, low, high, rate, norm, mel_scale)
    taper = audio.window_function(window, frame_length=n_fft)
    expected = audio.spectrogram(x.numpy(), taper, n_fft, 100, power=power, mel_filters=filters)
    assert_near(model(x), expected)


def test_the_example_gives_whispers_features():
    transformers = pytest.importorskip("transformers")
    example = opspec.Registry()["mel_spectrogram"].spec.examples[1]
    tone = torch.sin(torch.arange(16000) * 0.2)
    audio = torch.stack([0.1 * torch.randn(16000), tone * (torch.arange(16000) < 9000)])
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    expected = extractor(audio.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    assert_near(opspec.network(example.network, shape=example.shape)(audio), expected, 1e-4)


def test_silence_has_a_finite_gradient():
    x = torch.zeros(1, 500, requires_grad=True)
    opspec.network("x[B, T] -> out\nmel_spectrogram(power=1)")(x).sum().backward()
    assert x.grad.isfinite().all()


def test_a_product_of_spectra_is_a_causal_convolution():
    example = opspec.Registry()["rfft"].spec.examples[1]
    x, kernel = torch.randn(1, 7, 4), torch.randn(7, 4)
    expected = np.stack([np.convolve(x[0, :, c], kernel[:, c])[:7] for c in range(4)], 1)
    assert_near(opspec.network(example.network, shape=example.shape)(x, kernel)[0], expected)


def test_a_fourier_layer_mixes_channels_at_the_lowest_frequencies():
    model = opspec.network("""
        x[B, 3, T] -> out[B, 5, T]
        mixing = parameter(3, 5, 4, std=1, dtype="complex", name="mixing")
        irfft(einsum(rfft(x)[..., :4], mixing, "bik,iok->bok"), T)
    """)
    x, mixing = torch.randn(2, 3, 13), model["mixing"].weight.detach().numpy()
    modes = np.einsum("bik,iok->bok", np.fft.rfft(x.numpy())[..., :4], mixing)
    assert_near(model(x), np.fft.irfft(modes, 13))


@pytest.mark.slow
@pytest.mark.parametrize("call", ["fft(x, 8)", "ifft(x, 8)", "rfft(x, 8)", "irfft(x, 14)"])
def test_one_export_both_cuts_and_pads(call, tmp_path):
    model = opspec.network(f"x[B, T] -> out\nabs({call})").eval()
    shapes = model.dynamic_shapes()
    exported = torch.export.export(model, (torch.randn(2, 8),), dynamic_shapes=shapes).module()
    for x in (torch.randn(3, 5), torch.randn(3, 11)):
        assert_near(exported(x), model(x))
    opspec.export_onnx(model, tmp_path / "model.onnx")  # which compares values at several sizes
