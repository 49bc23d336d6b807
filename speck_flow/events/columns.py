"""Identify the time, x, y and polarity columns, by name or by content."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from speck_flow.errors import UserError
from speck_flow.events.pixels import MAX_SENSOR_PX, is_polarity

_OPTIONAL_AFFIX = "(?:events?|ev|pixel|pix|px|pos|position|coord|coordinate|addr|address|loc)?"
_UNITS = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|μs|usecs?|micros|microseconds?",
    "ns": "ns|nsecs?|nanos|nanoseconds?",
}
_TIME = "(?:timestamps?|times?|t?stamps?|ts|t)"
_PATTERN_BY_ROLE = {
    "t": f"{_TIME}(?:in)?(?:{'|'.join(_UNITS.values())})?|secs?|seconds|microseconds",
    "x": "xs?|col|cols|column",
    "y": "ys?|rows?",
    "p": "ps?|pols?|polarity|polarities|on|ison|onoff|sign|feature|channel",
}
_LONG_NAMES = {"t": "time", "x": "x", "y": "y", "p": "polarity"}
REMEDY = "name the columns in file order, as in --columns t,x,y,p (_ skips one)"


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold())


def match_column_role(name: str) -> str | None:
    """Return "t", "x", "y" or "p" for the column `name`, or `None` if it matches none."""
    letters = "".join(_split_words(re.sub(r"(?<=.)[(\[].*", "", name)))
    for role, pattern in _PATTERN_BY_ROLE.items():
        if re.fullmatch(
            f"{_OPTIONAL_AFFIX}(?:{pattern}){_OPTIONAL_AFFIX}(?:s|px|pixels)?", letters
        ):
            return role
    return None


def parse_unit_from_name(name: str) -> str | None:
    """Return the time unit in a `name` such as `t_us` or `Time [s]`. `ts` has no unit."""
    words = _split_words(name)
    for unit, pattern in _UNITS.items():
        is_suffix = unit != "s" and re.fullmatch(f"{_TIME}(?:{pattern})", "".join(words))
        if is_suffix or (words and re.fullmatch(pattern, words[-1])):
            return unit
    return None


def has_event_columns(names: Sequence[str]) -> bool:
    """Return whether `names` include a time, an x, a y and a polarity column."""
    return {match_column_role(name) for name in names} >= set(_PATTERN_BY_ROLE)


def find_columns_by_name(names: Sequence[str], remedy: str = REMEDY) -> list[int]:
    """Return the indices of t, x, y and p in `names`, or raise a `UserError` with `remedy`."""
    order = []
    for role, long_name in _LONG_NAMES.items():
        indices = [index for index, name in enumerate(names) if match_column_role(name) == role]
        if role in "xy":  # if a y column exists, `row` is the table's index
            indices = [index for index in indices if role in names[index].lower()] or indices
        if role == "p":  # sinabs names the polarity `channel`
            indices = [
                index for index in indices if "channel" not in names[index].lower()
            ] or indices
        if len(indices) != 1:
            quantifier, correction = ("more than one", "keep one") if indices else ("no", "add one")
            name_list = ", ".join(names)[:200]
            raise UserError(
                f"there is {quantifier} {long_name} column among {name_list}",
                f"{correction}, or {remedy}",
            )
        order += indices
    return order


def find_columns_by_option(columns: Sequence[str], count: int) -> list[int]:
    """Return the indices of t, x, y and p in --columns, which must name `count` columns."""
    if len(columns) != count:
        raise UserError(f"it has {count} columns but --columns names {len(columns)}", REMEDY)
    return find_columns_by_name(columns)


def infer_columns_from_content(sample: np.ndarray) -> list[int]:
    """Return the indices of t, x, y and p in `sample` (rows, columns). x must precede y."""
    columns = dict(enumerate(sample.T.astype(np.float64)))
    if len(columns) < 4:
        raise UserError(
            f"it has only {len(columns)} columns", "save time, x, y and polarity for each event"
        )
    if len(columns) == 5 and (np.diff(columns[0]) == 1).all():
        del columns[0]
    orders = _list_orders(columns, _is_pixel) or _list_orders(columns, _is_fractional_pixel)
    if len(orders) != 1:
        raise UserError("the order of its unnamed columns is ambiguous", REMEDY)
    _, x, y, _ = orders[0]
    # Sensors are landscape, so a portrait extent suggests that y was saved before x.
    if len(sample) >= 1000 and columns[y].max() > max(1.1 * columns[x].max(), 128):
        raise UserError("it is ambiguous whether x or y comes first", REMEDY)
    return orders[0]


def _list_orders(
    columns: dict[int, np.ndarray], is_address: Callable[[np.ndarray], bool]
) -> list[list[int]]:
    orders = []
    if len(columns) == 4:
        for t in (index for index, values in columns.items() if _is_mostly_increasing(values)):
            for p in (index for index, values in columns.items() if is_polarity(values).all()):
                pixels = [index for index in columns if index not in (t, p)]
                if t != p and all(is_address(columns[index]) for index in pixels):
                    orders.append([t, *pixels, p])
    return orders


def _is_fractional_pixel(values: np.ndarray) -> bool:
    return bool((np.abs(values) < MAX_SENSOR_PX).all() and (values != np.rint(values)).any())


def _is_mostly_increasing(values: np.ndarray) -> bool:
    """Compare subsampled rows, to tolerate out-of-order events and a counter overflow."""
    steps = np.diff(values[:: max(1, len(values) // 32)])
    return bool((steps > 0).any() and (steps < 0).sum() <= len(steps) // 16)


def _is_pixel(values: np.ndarray) -> bool:
    return bool(((values >= 0) & (values < MAX_SENSOR_PX) & (values == np.rint(values))).all())


def describe_inferred_order(order: Sequence[int]) -> str:
    """Return the warning for the indices `order` of t, x, y and p, inferred from the content."""
    roles = dict(zip(order, "txyp", strict=True))
    names = ",".join(roles.get(index, "_") for index in range(max(order) + 1))
    return f"its columns have no names; inferred --columns {names}"
