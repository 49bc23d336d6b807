"""The host part of the paper's networks: a recurrent cell and a two-convolution decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

OUTPUT_SCALE = 32
GATE_LOGITS = (-3.0, 0.0)  # initial time constants range from 20 windows to 2


class RecurrentCell(nn.Module):
    """Base class. The input convolution `drive` has no state, so it runs on all windows at once."""

    def __init__(self, channels: int, output_groups: int) -> None:
        super().__init__()
        self.drive = nn.Conv2d(channels, output_groups * channels, 3, padding=1)
        with torch.no_grad():
            bias = self.drive.get_parameter("bias").zero_()
            if output_groups > 1:
                bias[:channels] = torch.linspace(*GATE_LOGITS, channels)

    def forward(self, drive: Tensor, hidden: Tensor) -> Tensor:
        """Return the next hidden state, from the output of `self.drive` and the `hidden` state."""
        raise NotImplementedError


class MinGru(RecurrentCell):
    """A convolutional minGRU: its gate and candidate depend on the input only."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, output_groups=2)

    def forward(self, drive: Tensor, hidden: Tensor) -> Tensor:
        gate, candidate = drive.float().chunk(2, 1)
        return torch.lerp(hidden, candidate, gate.sigmoid())


class Gru(RecurrentCell):
    """A convolutional GRU."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, output_groups=3)
        self.feedback = nn.Conv2d(channels, 3 * channels, 3, padding=1)
        nn.init.zeros_(self.feedback.get_parameter("bias"))

    def forward(self, drive: Tensor, hidden: Tensor) -> Tensor:
        gate, reset, candidate = drive.float().chunk(3, 1)
        hidden_gate, hidden_reset, hidden_candidate = self.feedback(hidden).float().chunk(3, 1)
        candidate = (candidate + (reset + hidden_reset).sigmoid() * hidden_candidate).tanh()
        return torch.lerp(hidden, candidate, (gate + hidden_gate).sigmoid())


class VanillaRnn(RecurrentCell):
    """The paper's undefined "recurrency", assumed to be recurrence without a gate."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, output_groups=1)
        self.feedback = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        with torch.no_grad():
            retention = 1 - torch.linspace(*GATE_LOGITS, channels).sigmoid()
            self.feedback.weight.mul_(0.1)[:, :, 1, 1] += retention.diag()
            self.drive.weight.mul_((1 - retention)[:, None, None, None])

    def forward(self, drive: Tensor, hidden: Tensor) -> Tensor:
        return (drive.float() + self.feedback(hidden).float()).tanh()


class PaperHead(nn.Module):
    """Predicts flow per cell, in pixels per window. `flow.dense` does the paper's upsampling."""

    def __init__(self, memory: RecurrentCell, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.memory = memory
        self.hidden_conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.output_conv = nn.Conv2d(channels, 2, 3)
        with torch.no_grad():
            self.output_conv.weight.mul_(0.1 / OUTPUT_SCALE)
        for layer in self.hidden_conv, self.output_conv:
            nn.init.zeros_(layer.get_parameter("bias"))

    def forward(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Return the flow and next `hidden` for one window of (batch, channel, row, column)."""
        hidden = self.memory(self.memory.drive(features), hidden)
        return self._decode(hidden), hidden

    def unroll(self, features: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Like `forward`, for `features` of shape (window * batch, channel, row, column)."""
        states = []
        hidden = hidden.contiguous(memory_format=torch.channels_last)
        for drive in self.memory.drive(features).split(len(hidden)):
            hidden = self.memory(drive, hidden)
            states.append(hidden)
        return self._decode(torch.cat(states)), hidden

    def compute_zero_input_penalty(self) -> Tensor:
        """Return the mean magnitude of the flow and next state, for zero input and zero state."""
        zeros = self.output_conv.weight.new_zeros(1, self.channels, 2, 2)
        flow_px, hidden = self(zeros, zeros)
        return flow_px.abs().mean() + hidden.abs().mean()

    def _decode(self, hidden: Tensor) -> Tensor:
        # Zero padding would underestimate the flow at the border.
        activations = functional.pad(self.hidden_conv(hidden).relu(), (1, 1, 1, 1), "reflect")
        return OUTPUT_SCALE * self.output_conv(activations).float()
