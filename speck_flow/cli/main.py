"""`speck-flow`: dispatches to a command and reports invalid input in one line."""

import argparse
import importlib
import signal
import sys
from typing import NoReturn

from speck_flow.core.process_signals import capture_signals
from speck_flow.errors import UserError

# A command's module has `add_arguments(parser)` and `run(args) -> int`. Only the selected one is
# imported, to keep startup fast.
COMMANDS = {
    "hover": "fly the simulated drone in a hover, through the ROS 2 nodes",
    "forward": "fly the simulated drone forward, through the ROS 2 nodes",
    "sim": "fly the simulated drone in one process",
    "estimate": "compute optical flow from a recording",
    "view": "serve a live page of the events, the flow and the controller's state",
    "info": "describe a recording",
    "replay": "run the stages again on a bag or an event file, and compare the setpoints",
    "compare": "compare the Speck's flow with an MTF-01P's",
    "report": "write an HTML report of a flight's bag",
    "train": "train a model on the simulator or on recordings, or fine-tune one",
    "evaluate": "score a model as an ANN and as a hybrid",
    "convert": "turn the paper's ANN into a hybrid, or report a model's load on the chip",
    "paper-tables": "train the paper's six networks alike, and repeat its Tables I and II",
    "quantize": "round a FireNet to int8, and report what that costs",
    "sweep": "train and score variants of FireNet, and write the trade-offs",
    "export": "write a FireNet as ONNX, as C for a microcontroller, or through Deeploy",
    "mvsec": "score a FireNet on the MVSEC data set",
    "bench": "time the stack against its baselines on this computer",
    "selftest": "compare a real Speck with the emulator",
    "record": "save a real Speck's events, and PX4's gyro",
    "calibrate": "fit the camera's mounting to the gyro, or read hover thrust from a log",
    "doctor": "give a go or no-go for a real flight",
}
EXTRA_BY_MODULE = dict.fromkeys(
    ("torch", "onnx", "onnxscript", "sinabs", "snntorch", "tensorboard"), "train"
)


class OneLineErrorParser(argparse.ArgumentParser):
    """An argument parser that prints usage errors without the usage text."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}; see `{self.prog} --help`\n")


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    with capture_signals(_raise_interrupt) as signal_numbers:
        try:
            return _run_command(argv)
        except (KeyboardInterrupt, Exception) as error:
            # An extension module can replace the interrupt with another exception.
            if not signal_numbers and not isinstance(error, KeyboardInterrupt):
                raise
    received = signal.Signals(signal_numbers[0] if signal_numbers else signal.SIGINT)
    print(f"{' '.join(['speck-flow', *argv[:1]])}: stopped by {received.name}", file=sys.stderr)
    return 128 + received


def _raise_interrupt() -> NoReturn:
    """Unwind the stack on any termination signal, so that partial files are deleted."""
    raise KeyboardInterrupt


def _run_command(argv: list[str]) -> int:
    parser = OneLineErrorParser(
        prog="speck-flow", description="Optical flow from a SynSense Speck."
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = subparsers.add_parser(name, help=summary, description=summary)
        if argv[:1] == [name]:
            module = importlib.import_module(f"speck_flow.cli.{name.replace('-', '_')}")
            module.add_arguments(command)
    args = parser.parse_args(argv)
    try:
        return module.run(args)
    except (UserError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        if error.name not in EXTRA_BY_MODULE:
            raise
        extra = EXTRA_BY_MODULE[error.name]
        message = (
            f"{error.name} is missing; in the speck_flow directory, run: pip install '.[{extra}]' "
            f"(if speck_flow came from a wheel or a URL: pip install 'speck_flow[{extra}]')"
        )
    print(f"speck-flow {args.command}: {' '.join(message.split())}", file=sys.stderr)
    return 1
