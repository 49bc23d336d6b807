"""User options for a real Speck."""

from dataclasses import dataclass

from speck_flow.core.settings import define_setting, validate_settings

NOISE_FILTERS = ("off", "neighbour", "hot_pixel", "flicker")


@dataclass(frozen=True)
class ChipOptions:
    """The chip's options. Each field is a ROS parameter of `speck_reader`."""

    # Off, because the emulator that models are trained on has none
    noise_filter: str = define_setting("off", "the chip's own event filter", one_of=NOISE_FILTERS)
    # Published: samna's default on its default 1 kHz slow clock, in a 16-bit register
    noise_filter_ms: int = define_setting(5, "the filter's time span", (1, 2**16 - 1))
    hot_pixel_file: str = define_setting("", "pixels to switch off, with one `x y` per line")
    swap_polarity: bool = define_setting(
        False, "set it if the self-test finds that channel 0 is ON"
    )
    drop_when_busy: bool = define_setting(
        True, "drop the events that would otherwise stall the chip"
    )
    dual_channel: bool = define_setting(
        False, "a second output line, which helps only at very high rates"
    )
    power_monitor: bool = define_setting(False, "report the power of the five rails")
    # Both assumed
    max_delay_ms: int = define_setting(20, "probe latency that indicates overload", (5, 200))
    max_lag_ms: int = define_setting(100, "older windows are dropped", (10, 5000))

    def __post_init__(self) -> None:
        validate_settings(self)
