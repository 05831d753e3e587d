# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Mixes channels to mono without cancelling a voice."""

import numpy as np

_INVERTED_CORRELATION = -0.5
_MIN_CORRELATION_SAMPLES = 1024


def mix_to_mono(samples: np.ndarray) -> np.ndarray:
    """The mean of `[channels, samples]`, with inverted channels turned over.

    A miswired microphone puts a voice on two channels with opposite signs, and
    a plain mean of those is silence. Every seventh sample is enough to tell.
    """
    channels, length = samples.shape
    if channels == 1:
        return samples[0]
    weights = np.full(channels, 1 / channels, np.float32)
    with np.errstate(all="ignore"):
        if length >= _MIN_CORRELATION_SAMPLES:
            some = samples[:, :: min(7, length // _MIN_CORRELATION_SAMPLES)].copy()
            some -= some.mean(axis=1, keepdims=True)
            norms = np.sqrt(np.einsum("ij,ij->i", some, some))
            loudest = norms.argmax()
            products = np.einsum("ij,j->i", some, some[loudest])
            inverted = products < _INVERTED_CORRELATION * norms * norms[loudest]
            weights[inverted] *= -1
            # The earlier channel keeps its sign, whichever is louder just here.
            if inverted[:loudest].any():
                weights *= -1
        return np.einsum("i,ij->j", weights, samples)
