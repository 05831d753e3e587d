# SPDX-License-Identifier: Apache-2.0
# SPDX-FileCopyrightText: Copyright contributors to the vLLM project
"""Mixes channels to mono without cancelling a voice."""

from collections.abc import Sequence

import numpy as np

_INVERTED_CORRELATION = -0.5
_MIN_CORRELATION_SAMPLES = 1024


@np.errstate(all="ignore")
def mix_to_mono(channels: np.ndarray | Sequence[np.ndarray]) -> np.ndarray:
    """The mean of channels of floats, with inverted ones turned over.

    A miswired microphone puts a voice on two channels with opposite signs, and
    a plain mean of those is silence. Every seventh sample is enough to tell.
    """
    if len(channels) == 1:
        return channels[0]
    inverted = np.zeros(len(channels), bool)
    if step := min(7, len(channels[0]) // _MIN_CORRELATION_SAMPLES):
        some = np.array([channel[::step] for channel in channels])
        some -= some.sum(axis=1, keepdims=True) / some.shape[1]
        norms = np.sqrt((products := some @ some.T).diagonal())
        loudest = norms.argmax()
        inverted = products[loudest] < _INVERTED_CORRELATION * norms[loudest] * norms
        # The earlier channel keeps its sign, whichever is louder just here.
        inverted ^= inverted[:loudest].any()
    mixed = -channels[0] if inverted[0] else channels[0]
    for channel, is_inverted in zip(channels[1:], inverted[1:]):
        mixed = mixed - channel if is_inverted else mixed + channel
    return np.divide(mixed, len(channels), out=mixed)
