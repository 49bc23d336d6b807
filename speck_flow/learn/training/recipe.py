"""Training recipes: a list of stages, each with `Recipe` settings and network options."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speck_flow.core.settings import define_setting, read_yaml
from speck_flow.errors import UserError

SHIPPED_RECIPE_DIRECTORY = Path(__file__).parents[2] / "recipes"


@dataclass(frozen=True)
class Recipe:
    """The training settings of one stage. The field names are recipe keys."""

    seed: int = define_setting(0, "random seed of the weights and the batches", (0, 2**31))
    clips: int = define_setting(720, "simulated clips", (2, 100_000))
    windows: int = define_setting(300, "windows in a clip or an excerpt", (2, 10_000))
    clip_seed: int = define_setting(0, "random seed of the clips", (0, 2**31))
    slowest_px_s: float = define_setting(0.0, "slower clips are excluded", (0, 10_000))
    fastest_px_s: float = define_setting(10_000.0, "faster clips are excluded", (0, 10_000))
    validation: float = define_setting(0.05, "fraction of the data that is held out", (0.001, 0.5))
    flips: bool = define_setting(True, "mirror the data and swap its polarities at random")
    time_lapse_px_s: float = define_setting(
        10_000.0, "half of faster clips run at twice the speed", (0, 1e4)
    )
    crop_px: int = define_setting(128, "side of a random crop, a multiple of 8", (16, 256))
    steps: int = define_setting(4000, "optimiser steps", (1, 10**7))
    batch: int = define_setting(12, "batch size per process", (1, 4096))
    unroll: int = define_setting(25, "windows in a step", (1, 1000))
    learning_rate: float = define_setting(0.01, "peak learning rate", (1e-7, 1))
    gradient_clip: float = define_setting(0.5, "largest norm of the gradient", (1e-3, 1e3))
    checkpoint_steps: int = define_setting(
        200, "steps between validations and checkpoints", (1, 10**7)
    )
    self_supervised: bool = define_setting(False, "learn from the clips' events, without labels")
    # The remaining settings apply to recordings and to self-supervised clips.
    contrast: str = define_setting("paper", "contrast loss variant", one_of=("paper", "thesis"))
    contrast_windows: int = define_setting(10, "windows that are warped together", (1, 100))
    cell_clip: float = define_setting(
        0.0, "gradient limit per cell, in medians; 0 disables", (0, 1e3)
    )
    event_jitter: bool = define_setting(False, "move each event within its pixel, for the loss")
    smoothness: float = define_setting(0.001, "weight of the thesis's smoothness", (0, 1e3))
    window_events: int = define_setting(0, "events in a window; 0 cuts by time", (0, 10**6))
    idle_share: float = define_setting(
        0.15, "idle threshold, as a fraction of the active event rate", (0, 0.9)
    )
    distillation: float = define_setting(0.0, "weight of the distillation loss", (0, 1e3))
    rehearsal: int = define_setting(
        0, "extra batch rows of clips, for distillation only", (0, 4096)
    )
    guarded: bool = define_setting(False, "select the best RSAT that has no flight regression")

    def __post_init__(self) -> None:
        if self.unroll > self.windows:
            raise UserError(
                f"unroll ({self.unroll}) is longer than a clip ({self.windows} windows)",
                "lower unroll or raise windows",
            )
        if self.crop_px % 8:
            raise UserError(f"crop_px is {self.crop_px}", "give a multiple of 8")


def read_recipe(name_or_path: str | Path) -> dict[str, Any]:
    """Read the settings of `name_or_path`: a shipped recipe's name or a YAML file."""
    shipped = {path.stem: path for path in SHIPPED_RECIPE_DIRECTORY.glob("*.yaml")}
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise UserError(
            f"there is no recipe {path}",
            f"give a YAML file or one of: {', '.join(sorted(shipped))}",
        )
    return read_yaml(path)


def expand_stages(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return each stage's settings: the shared `settings` updated by its entry in `stages`."""
    shared = dict(settings)
    stages = shared.pop("stages", [{}])
    if not (isinstance(stages, list) and stages and all(isinstance(s, dict) for s in stages)):
        raise UserError("stages must be a list of settings", "write each as `- {steps: 100}`")
    merged = [{**shared, **stage} for stage in stages]
    if invalid_keys := [name for stage in merged for name in stage if not isinstance(name, str)]:
        raise UserError(
            f"there is no setting {invalid_keys[0]!r}", "write settings as `name: value`"
        )
    return merged


def apply_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with `overrides` applied to every stage. `reading` is merged by key."""

    def merge_overrides(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        selected = {name: overrides[name] for name in names}
        if all(isinstance(side.get("reading"), dict) for side in (values, selected)):
            selected["reading"] = values["reading"] | selected["reading"]
        return {**values, **selected}

    result = merge_overrides(settings, overrides)
    expand_stages(result)  # raises on malformed stages
    if "stages" in result:
        result["stages"] = [
            merge_overrides(stage, stage.keys() & overrides) for stage in result["stages"]
        ]
    return result
