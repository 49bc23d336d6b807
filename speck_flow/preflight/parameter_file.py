"""Updates values in a ROS parameter file, preserving its layout and comments."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from speck_flow.core.files import check_writable, write_atomically
from speck_flow.errors import UserError
from speck_flow.parameters import NODES, Parameters, read_parameters


def read_for_update(path: Path | None, namespace: str = "") -> Parameters:
    """Return the parameters in the writable `path`, which may be missing or hold only comments.

    Args:
        path: A ROS parameter file, or None for the shipped parameters.
        namespace: The vehicle's namespace. Empty selects the only one that the file names.
    """
    if path is None:
        return read_parameters(None)
    check_writable(path)
    has_values = _strip_comment_lines(_read_text(path))
    return read_parameters(path if has_values else None, namespace=namespace or None)


def update_parameters(path: Path, changes: Parameters, namespace: str = "") -> None:
    """Write `changes`, by node and name, for the vehicle in `namespace` to `path` atomically."""
    read_for_update(path, namespace)
    text = _read_text(path)
    lines = _strip_comment_lines(text)
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.explicit_start = "---" in text.splitlines()
    indent = next((len(line) - len(line.lstrip()) for line in lines if line[0] == " "), 2)
    yaml.indent(mapping=indent)
    try:
        content = yaml.load(text) if lines else {}
    except YAMLError as error:
        raise UserError(f"{path} cannot be edited ({error})", "correct it") from None
    for node, values in changes.items():
        section = _find_or_add_section(content, node, namespace)
        if section["ros__parameters"]:
            section["ros__parameters"].update(values)
        else:
            section["ros__parameters"] = dict(values)
    buffer = io.StringIO()
    if text and not lines:  # YAML keeps a comment only beside a value
        buffer.write(text.rstrip("\n") + "\n")
    yaml.dump(content, buffer)
    target = path.resolve()  # follows a symlink, such as `colcon build --symlink-install` makes
    with write_atomically(target) as temporary_path:
        temporary_path.write_text(buffer.getvalue(), "utf-8")
        saved = read_for_update(temporary_path, namespace)
        if any(saved[node] | values != saved[node] for node, values in changes.items()):
            raise UserError(
                f"another section of {path} would override the new values", "enter them by hand"
            )
        if target.exists():
            shutil.copymode(target, temporary_path)


def _find_or_add_section(content: dict[str, Any], node: str, namespace: str) -> dict[str, Any]:
    """Return the section of `node` that takes precedence, and that no other vehicle reads."""
    sections = dict(_iter_sections(content))
    named = {key.rpartition("/")[0] for key in sections if "*" not in key and key not in NODES}
    if named:
        prefix = f"/{namespace.strip('/')}".rstrip("/") if namespace else min(named)
        keys = [f"{prefix}/{node}"]
    else:  # of several sections for one node, the last takes precedence
        keys = [key for key in sections if key.rpartition("/")[2] == node] or [f"/**/{node}"]
    return sections.get(keys[-1]) or content.setdefault(keys[-1], {"ros__parameters": None})


def _iter_sections(content: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each section under its full name. Only a bare node name has no leading slash."""
    for name, section in content.items():
        key = name if name in NODES and not prefix else f"{prefix}/{str(name).strip('/')}"
        if "ros__parameters" in section:
            yield key, section
        else:
            yield from _iter_sections(section, key)


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text", "give a ROS parameter file") from None


def _strip_comment_lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
