"""One stage of a recipe, validated before any stage is trained."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from speck_flow.core.settings import build_settings_group
from speck_flow.core.signals import SENSOR_PX
from speck_flow.errors import UserError
from speck_flow.events.discovery import find_recordings
from speck_flow.events.options import ReadOptions, parse_read_options
from speck_flow.learn.networks import drop_training_only_options
from speck_flow.learn.training.recipe import Recipe

# A stage with recordings uses the first defaults, updated by the second when it fine-tunes.
RECORDING_DEFAULTS = {"validation": 0.2, "batch": 8, "unroll": 10, "learning_rate": 0.001}
FINE_TUNING_DEFAULTS = {
    "steps": 300,
    "checkpoint_steps": 100,
    "batch": 4,
    "clips": 64,
    "windows": 100,
    "learning_rate": 0.002,
    "cell_clip": 2,
    "distillation": 0.1,
    "rehearsal": 2,
    "guarded": True,
}


@dataclass(frozen=True)
class Stage:
    """The validated settings and data sources of one training stage."""

    recipe: Recipe
    options: Any  # an instance of the network's `Options`
    recordings: list[Path]  # empty for simulated clips
    read_options: ReadOptions

    @classmethod
    def from_settings(
        cls,
        settings: Mapping[str, Any],
        options_class: type,
        inherited_options: Mapping[str, Any],
        is_fine_tuning: bool,
    ) -> "Stage":
        """Validate one stage's settings and apply the defaults.

        Args:
            settings: The stage's recipe keys and network options.
            options_class: The network's `Options` dataclass.
            inherited_options: The network options of the initial model.
            is_fine_tuning: Whether the stage follows `start_from` or a stage on simulated clips.
        """
        values = dict(settings)
        recordings = resolve_recordings(settings)
        values.pop("recordings", None)
        read_options = _parse_reading(values.pop("reading", {}))
        if recordings:
            inherited_options = drop_training_only_options(inherited_options)
            values = {
                **RECORDING_DEFAULTS,
                **(FINE_TUNING_DEFAULTS if is_fine_tuning else {}),
                **values,
            }
        recipe, options = build_settings_group(
            [Recipe, options_class], {**inherited_options, **values}
        )
        if recordings or recipe.self_supervised:
            _validate_recording_settings(recipe, is_fine_tuning)
        is_unlabelled_clips = recipe.self_supervised and not recordings
        if is_unlabelled_clips and (recipe.distillation or recipe.guarded or recipe.window_events):
            raise UserError(
                "distillation, guarded and window_events do not apply to simulated clips",
                "give recordings, or remove those settings",
            )
        if recipe.crop_px > SENSOR_PX and (recipe.rehearsal or not recordings):
            raise UserError(f"simulated clips are {SENSOR_PX} px wide", "lower crop_px")
        return cls(recipe, options, recordings, read_options)


def _validate_recording_settings(recipe: Recipe, is_fine_tuning: bool) -> None:
    if recipe.unroll % recipe.contrast_windows:
        raise UserError(
            f"unroll is {recipe.unroll}",
            f"give a multiple of contrast_windows, which is {recipe.contrast_windows}",
        )
    if not is_fine_tuning and (recipe.distillation or recipe.rehearsal or recipe.guarded):
        raise UserError("distillation, rehearsal and guarded need a model", "give start_from")
    if recipe.rehearsal and not recipe.distillation:
        raise UserError("rehearsal does nothing without distillation", "set rehearsal: 0 too")


def resolve_recordings(settings: Mapping[str, Any]) -> list[Path]:
    """Return the recordings that the `recordings` key of a stage's `settings` names."""
    value = settings.get("recordings", [])
    paths = [value] if isinstance(value, str) else value
    if not (isinstance(paths, list) and all(isinstance(path, str) and path for path in paths)):
        raise UserError(f"recordings is {value!r}", "give a list of files or directories")
    return find_recordings(paths)


def _parse_reading(values: object) -> ReadOptions:
    if not isinstance(values, dict):
        raise UserError(
            "reading must hold settings", "write it as `reading: {sensor_size: 346x260}`"
        )
    return parse_read_options(values)
