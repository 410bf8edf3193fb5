"""The short-time Fourier transform, in NumPy."""

import numpy as np

from .._arguments import number_or
from .._operators import numpy_operator


@numpy_operator("STFT")
def short_time_spectra(
    signal: np.ndarray,
    step: np.ndarray,
    window: np.ndarray | None = None,
    length: np.ndarray | None = None,
    *,
    onesided: int = 1,
) -> np.ndarray:
    samples = signal.astype(np.float64).reshape(*signal.shape[:2], signal.shape[2] if signal.ndim > 2 else 1)
    samples = samples[..., 0] if samples.shape[2] == 1 else samples[..., 0] + 1j * samples[..., 1]
    size = int(number_or(length, samples.shape[1] if window is None else len(window)))
    if step.item() < 1:
        raise ValueError(f"frame_step must be positive, not {step.item()}")
    frames = np.lib.stride_tricks.sliding_window_view(samples, size, 1)[:, :: step.item()]
    spectra = (np.fft.rfft if onesided else np.fft.fft)(
        frames if window is None else frames * window.astype(np.float64)
    )
    return np.stack([spectra.real, spectra.imag], -1).astype(signal.dtype)
