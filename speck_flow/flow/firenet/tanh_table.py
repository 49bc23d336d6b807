"""The integer network's tanh: a piecewise linear 16-bit lookup table."""

from typing import NamedTuple

import numpy as np

from speck_flow.flow.firenet.description import IntegerFireNet

SEGMENT_COUNT = 128
SATURATION_ARGUMENT = 4.0  # tanh is within 0.07 % of 1


class TanhTable(NamedTuple):
    """For a sum s, with i and f the high and the low `shift` bits of min(|s|, limit):

    flow = sign(s) * (knots[i] + ((knots[i + 1] - knots[i]) * f >> shift))
    """

    knots: np.ndarray  # int16
    shift: int
    limit: int
    unit_px: float  # one unit of the flow, in sensor pixels per step

    def expand(self) -> np.ndarray:
        """Return the int16 flow for every sum from -limit to limit."""
        high, low = np.divmod(np.arange(self.limit + 1), 1 << self.shift)
        knots = self.knots.astype(np.int64)
        half = knots[high] + ((knots[high + 1] - knots[high]) * low >> self.shift)
        return np.concatenate([-half[:0:-1], half]).astype(np.int16)


def build_tanh_table(net: IntegerFireNet) -> TanhTable:
    """Build the table of `net`, spanning only the sums that its head can produce."""
    weight = net.head_weight.astype(np.int64)
    bias = 0 if net.head_bias is None else net.head_bias
    extreme_sums = np.abs(
        [weight.clip(min=0).sum(axis=1) + bias, weight.clip(max=0).sum(axis=1) + bias]
    )
    limit = int(np.clip(extreme_sums.max(), 1, np.ceil(SATURATION_ARGUMENT / net.head_step)))
    shift = (limit // SEGMENT_COUNT).bit_length()
    values = np.tanh((np.arange((limit >> shift) + 2) << shift) * net.head_step)
    unit = float(values[-1]) / np.iinfo(np.int16).max
    return TanhTable(
        np.rint(values / unit).astype(np.int16), shift, limit, unit * net.flow_scale_px
    )
