"""All of a GRU's row but its matrix product, compiled. As a dozen calls of torch's, it takes several times as long.

    r, z = sigmoid(W_i x + W_h h)        n = tanh(W_in x + r * W_hn h)        h' = (1 - z) * n + z * h

Gates lie side by side as r, z, n. A fate is two factors: of h', and of h, in the state that leaves the row. Each loop
touches few arrays and calls no library, or it would not be vectorised.
"""

import math

import numpy as np
from numba import njit

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
ONE, FARTHEST, LN2, LOG2E = (np.float32(it) for it in (1, 40, math.log(2), 1 / math.log(2)))
SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(6, -1, -1))


@compiled
def _sigmoid(x: np.float32) -> np.float32:
    """Within 2e-7, by exp(-x) = 2^k exp(rest) with a small rest."""
    x = -FARTHEST if x > FARTHEST else FARTHEST if x < -FARTHEST else -x
    k = np.rint(x * LOG2E)
    rest, total = x - k * LN2, np.float32(0)
    for term in SERIES:
        total = total * rest + term
    return ONE / (ONE + total * np.int32((np.int32(k) + 127) << 23).view(np.float32))


@compiled
def forward_row(
    t: int,
    own: np.ndarray,
    bias: np.ndarray,
    fates: np.ndarray,
    gates: np.ndarray,
    recalled: np.ndarray,
    outputs: np.ndarray,
    states: np.ndarray,
) -> None:
    """`own` is W_h h less its `bias`. gates[t] goes from W_i x to r, z, n. It also fills W_hn h, h' and the next h."""
    width = states.shape[2]
    for b in range(len(own)):
        gate, given, h, output, following = gates[t, b], own[b], states[t, b], outputs[t, b], states[t + 1, b]
        r, z, n = gate[:width], gate[width : 2 * width], gate[2 * width :]
        kept, own_n, bias_n = recalled[t, b], given[2 * width :], bias[2 * width :]
        advances, stands = fates[t, b, 0], fates[t, b, 1]
        for i in range(2 * width):
            gate[i] = _sigmoid(gate[i] + given[i] + bias[i])
        for i in range(width):
            kept[i] = own_n[i] + bias_n[i]
        for i in range(width):
            total = n[i] + r[i] * kept[i]
            half = _sigmoid(total + total)
            n[i] = half + half - ONE
        for i in range(width):
            output[i] = n[i] + z[i] * (h[i] - n[i])
        for i in range(width):
            following[i] = advances * output[i] + stands * h[i]


@compiled
def backward_row(
    t: int,
    d_outputs: np.ndarray,
    d_through: np.ndarray,
    fates: np.ndarray,
    gates: np.ndarray,
    recalled: np.ndarray,
    states: np.ndarray,
    d_direct: np.ndarray,
    d_input: np.ndarray,
    d_own: np.ndarray,
) -> None:
    """A state's gradient has a part `d_through` W_h, and a part `d_direct`, which becomes that of the state before.

    It fills the gradients of W_i x and W_h h.
    """
    width = states.shape[2]
    d_new = np.empty(width, np.float32)
    for b in range(len(d_direct)):
        gate, d_gate, d_sum, h, kept = gates[t, b], d_input[t, b], d_own[t, b], states[t, b], recalled[t, b]
        r, z, n = gate[:width], gate[width : 2 * width], gate[2 * width :]
        d_r, d_z, d_n = d_gate[:width], d_gate[width : 2 * width], d_gate[2 * width :]
        d_output, through, d_h, d_kept = d_outputs[t, b], d_through[b], d_direct[b], d_sum[2 * width :]
        advances, stands = fates[t, b, 0], fates[t, b, 1]
        for i in range(width):
            d_new[i] = d_output[i] + advances * (d_h[i] + through[i])
        for i in range(width):
            d_h[i] = d_new[i] * z[i] + stands * (d_h[i] + through[i])
        for i in range(width):
            d_z[i] = d_new[i] * (h[i] - n[i]) * z[i] * (ONE - z[i])
        for i in range(width):
            d_n[i] = d_new[i] * (ONE - z[i]) * (ONE - n[i] * n[i])
        for i in range(width):
            d_r[i] = d_n[i] * kept[i] * r[i] * (ONE - r[i])
        for i in range(2 * width):
            d_sum[i] = d_gate[i]
        for i in range(width):
            d_kept[i] = d_n[i] * r[i]
