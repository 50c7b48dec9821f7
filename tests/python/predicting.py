"""A plain least-squares predictor in float64, which tau0's is measured against."""

from collections import deque

import numpy as np
import scipy.linalg


def open_loop_signal(recording, matrix, interaction, delay):
    """The command that would have cancelled each frame's turbulence."""
    slopes, commands = (
        np.asarray(values, float) for values in (recording.frames["slopes"][:], recording.frames["command"][:])
    )
    return commands[:-delay] @ (matrix @ interaction).T - slopes[delay:] @ matrix.T


def fit_weights(signal, order, ridge, delay):
    """From the newest `order` frames, the newest first and side by side, to the change over the delay."""
    size = signal.shape[1]
    squares, products = np.zeros((order * size, order * size)), np.zeros((order * size, size))
    for now in np.array_split(np.arange(order - 1, len(signal) - delay), len(signal) // 1000):
        pasts = np.hstack([signal[now - lag] for lag in range(order)])
        squares += pasts.T @ pasts
        products += pasts.T @ (signal[now + delay] - signal[now])
    squares[np.diag_indices_from(squares)] += ridge * np.sum(np.diff(signal, axis=0) ** 2) / size
    return scipy.linalg.solve(squares, products, assume_a="pos").T.copy()


class LeastSquaresLaw:
    """From R·s to a command. An integrator closes the loop, and has it for the first frames."""

    def __init__(self, weights, coupling, delay):
        self._weights, self._coupling, self._frames = weights, coupling, 0
        self._commands = deque([np.zeros(len(weights))] * delay, maxlen=delay)
        self._signals = deque(maxlen=weights.shape[1] // len(weights))

    def __call__(self, residual):
        self._signals.appendleft(self._coupling @ self._commands[0] - residual)
        self._frames += 1
        if self._frames < 50:
            self._commands.append(self._commands[-1] - 0.4 * residual)
        else:
            self._commands.append(self._signals[0] + self._weights @ np.concatenate(self._signals))
        return self._commands[-1]
