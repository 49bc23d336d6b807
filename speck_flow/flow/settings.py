"""The model and the window length. The reader and the estimator must agree on both."""

from dataclasses import dataclass, replace

from speck_flow.core.settings import define_setting
from speck_flow.errors import UserError
from speck_flow.flow.model import Model, load_model

WINDOW_LENGTHS_MS = (5, 10)


@dataclass(frozen=True)
class ModelSettings:
    model: str = define_setting("default", "a shipped model's name, or a model file")
    window_ms: int = define_setting(0, "the window length, 5 or 10; 0 is the model's own")

    def __post_init__(self) -> None:
        if self.window_ms not in (0, *WINDOW_LENGTHS_MS):
            raise UserError(
                f"window_ms is {self.window_ms}", "give 5, 10, or 0 for the model's own"
            )

    def load(self) -> Model:
        """Load the model and apply `window_ms` to it."""
        return self.apply_window(load_model(self.model))

    def apply_window(self, model: Model) -> Model:
        """Return `model` with the window length `window_ms`, or with its own if that is 0."""
        return replace(model, window_us=1000 * self.window_ms or model.window_us)
