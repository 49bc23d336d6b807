import pytest
from hypothesis import given
from hypothesis import strategies as st

from speck_flow.errors import UserError
from speck_flow.parameters import find_config_file, read_parameters
from speck_flow.preflight.parameter_file import update_parameters

USER_PARAMETERS = """\
---
# The red drone
speck_reader:
    ros__parameters:
        noise_filter: "off"  # quoted, or ROS reads false

/uav_1/controller:
    ros__parameters:
        focal_px: 90.0  # a guess
        # ceiling_m: 2.0
        kp_per_s: 2.50
"""
CHANGE = {"controller": {"focal_px": 99.5, "camera_mirrored": True}}


def test_update_parameters_changes_only_given_values(tmp_path):
    (file := tmp_path / "drone.yaml").write_text(USER_PARAMETERS)
    update_parameters(file, CHANGE)
    assert (
        file.read_text()
        == USER_PARAMETERS.replace("90.0", "99.5") + "        camera_mirrored: true\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        "controller:\n  ros__parameters:\n    # focal_px: 1\n",
        "controller:\n  ros__parameters:  # to do\n\n# next\nmean_flow:\n  ros__parameters: {}\n",
        "mean_flow:\n  ros__parameters:\n    weighting: plain\n# the end\n",
        "controller:\n  ros__parameters: {focal_px: 50}\n/**/controller:\n  ros__parameters:\n"
        "    focal_px: 60  # this one wins\n",
        find_config_file().read_text(),
    ],
    ids=range(7),
)
def test_update_parameters_preserves_comments_in_any_layout(tmp_path, text):
    (file := tmp_path / "drone.yaml").write_text(text)
    update_parameters(file, CHANGE)
    assert CHANGE["controller"].items() <= read_parameters(file)["controller"].items()
    for line in text.splitlines():
        assert line.partition("#")[2] in file.read_text()


@given(st.integers(-500, 1500).map(lambda steps: steps / 10_000))
def test_update_parameters_round_trips_floats(tmp_path_factory, delay_s):
    file = tmp_path_factory.getbasetemp() / "numbers.yaml"
    update_parameters(file, {"controller": {"flow_delay_s": delay_s}})
    value = read_parameters(file)["controller"]["flow_delay_s"]
    assert value == delay_s and type(value) is float


def test_update_parameters_preserves_symlink_and_mode(tmp_path):
    (file := tmp_path / "drone.yaml").write_text(USER_PARAMETERS)
    file.chmod(0o640)
    (link := tmp_path / "link.yaml").symlink_to(file)
    update_parameters(link, CHANGE)
    assert link.is_symlink() and "99.5" in file.read_text() and file.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("content", [b"a: [", b"- 1\n", b"focal_px: 1\n", b"\x89HDF\xff"])
def test_update_parameters_rejects_other_file_types(tmp_path, content):
    (file := tmp_path / "other").write_bytes(content)
    with pytest.raises(UserError):
        update_parameters(file, CHANGE)
    assert file.read_bytes() == content and list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    "first_section",
    [
        "/uav1/controller: {ros__parameters: {focal_px: 90.0}}",
        "uav1: {controller: {ros__parameters: {focal_px: 90.0}}}",
        "/uav1/**: {ros__parameters: {focal_px: 90.0}}",
        "/**/controller: {ros__parameters: {ceiling_m: 2.0}}",
    ],
)
def test_update_parameters_changes_only_selected_vehicle(tmp_path, first_section):
    file = tmp_path / "fleet.yaml"
    file.write_text(f"{first_section}\n/uav2/controller: {{ros__parameters: {{focal_px: 80.0}}}}\n")
    other_parameters = read_parameters(file, namespace="uav2")
    update_parameters(file, {"controller": {"focal_px": 111.0, "hover_thrust": 0.3}}, "uav1")
    assert read_parameters(file, namespace="uav1")["controller"]["focal_px"] == 111.0
    assert read_parameters(file, namespace="uav2") == other_parameters
