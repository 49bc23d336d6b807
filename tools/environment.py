"""Builds, under .cache, the Python and ROS environment that ./run works in."""

import fcntl
import os
import platform
import re
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from steps import SetupStep, hash_inputs

ROOT = Path(__file__).resolve().parent.parent
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
ROS_COMMANDS = ("hover", "forward", "test", "exec", "calibrate", "doctor", "record", "view")
TORCH_COMMANDS = (
    "train",
    "evaluate",
    "convert",
    "paper-tables",
    "quantize",
    "sweep",
    "mvsec",
    "export",
    "bench",
)
EXTRAS = {"test": "[train,test]", **dict.fromkeys(TORCH_COMMANDS, "[train]")}
TORCH = "torch==2.13.0"  # the release that the tests pass on


def prepare_environment(command: str) -> dict[str, str]:
    """Set up what `command` needs and return the environment to run it in."""
    ros = detect_ros_source()
    cache = ROOT / ".cache" / f"{os.environ['ROS_DISTRO'] if ros == 'sourced' else ros}-{PYTHON}"
    with_ros = command in ROS_COMMANDS and ros != "none"
    cache.mkdir(parents=True, exist_ok=True)
    (cache.parent / "COLCON_IGNORE").touch()
    venv = cache / "venv"
    environment = dict(os.environ, VIRTUAL_ENV=str(venv))
    environment.pop("_ROS_WHEELS_BOOTSTRAP_COMPLETE", None)  # may be set by another venv
    prepend_path(environment, "PATH", venv / "bin")
    if with_ros:
        require_build_tools()
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        make_venv(cache, share_system=ros == "sourced")
        install_package(cache, EXTRAS.get(command, ""), ros)
        if with_ros:
            if ros == "wheels":
                install_ros_wheels(cache)
                prepend_path(environment, "AMENT_PREFIX_PATH", venv)
                prepend_path(environment, "CMAKE_PREFIX_PATH", venv)
            if ros == "wheels" or not find_spec("px4_msgs"):
                build_messages(cache, "px4_msgs", ROOT / "tools/minimal_px4_msgs", environment)
            build_messages(cache, "speck_flow", ROOT, environment)
            if command == "test":
                build_messages(cache, "camera_msgs", ROOT / "test/support/camera_msgs", environment)
    prepend_path(environment, "PYTHONPATH", ROOT / "test")  # the `support` package
    prepend_path(environment, "PYTHONPATH", ROOT)
    return environment


def detect_ros_source() -> str:
    """Return how ROS 2 is provided: "sourced", "wheels" or "none"."""
    if "ROS_DISTRO" in os.environ and "AMENT_PREFIX_PATH" in os.environ:
        if not find_spec("rclpy"):
            sys.exit("./run: ROS 2 is sourced but python3 has no rclpy; use the Python of that ROS")
        return "sourced"
    has_wheels = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    return "wheels" if has_wheels and sys.version_info < (3, 15) else "none"


def require_build_tools() -> None:
    """Exit with an install command if a build tool is missing."""
    tools = {"cmake": "cmake", "make": "make", "cc": "gcc", "c++": "g++"}
    if missing := [package for program, package in tools.items() if not shutil.which(program)]:
        names = " ".join(missing)
        sys.exit(f"./run: building ROS messages needs {names}; run: sudo apt install {names}")


def prepend_path(environment: dict[str, str], name: str, path: Path) -> None:
    """Prepend `path` to the search path variable `name` in `environment`."""
    environment[name] = os.pathsep.join(filter(None, [str(path), environment.get(name)]))


def make_venv(cache: Path, share_system: bool) -> None:
    """Create the venv in `cache`, with the system site packages if `share_system`."""
    # A venv contains absolute paths, so moving the checkout invalidates it.
    step = SetupStep(cache, "venv", f"{cache} {sys.base_prefix}")
    if step.is_outdated:
        if not find_spec("ensurepip"):
            sys.exit("./run: Python's venv module is missing; run: sudo apt install python3-venv")
        for stamp in cache.glob("*.done"):
            stamp.unlink()
        with step.track_progress("creating a virtual environment"):
            options = ["--system-site-packages"] * share_system
            step.run(sys.executable, "-m", "venv", "--clear", *options, cache / "venv")


def install_package(cache: Path, extras: str, ros: str) -> None:
    """Install speck_flow with `extras`, such as "[train]". `ros` is the ROS source."""
    step = SetupStep(cache, f"package{extras}", hash_inputs([ROOT / "pyproject.toml"], TORCH))
    if step.is_outdated:
        pins = [TORCH] if extras else []
        if ros == "sourced":  # its compiled messages need the numpy that they were built with
            pins.append(f"numpy=={metadata.version('numpy').partition('.')[0]}.*")
        with step.track_progress(f"installing speck_flow{extras} and its libraries"):
            step.run(cache / "venv/bin/pip", "install", *pins, "--editable", f"{ROOT}{extras}")


def install_ros_wheels(cache: Path) -> None:
    """Install the ROS 2 wheels into the venv in `cache`."""
    requirements = ROOT / "tools/ros-wheels.txt"
    step = SetupStep(cache, "ros", hash_inputs([requirements]))
    if step.is_outdated:
        with step.track_progress("installing ROS 2 Jazzy's rclpy"):
            step.run(cache / "venv/bin/pip", "install", "--requirement", requirements)
            # The wheels hard-code their build machine's Python and numpy include paths.
            # CMake finds the local ones without them.
            for path in (cache / "venv").glob("share/*/cmake/*generator_pyExport.cmake"):
                path.write_text(re.sub(r'"/opt/python/[^"]*"', '""', path.read_text()))


def build_messages(cache: Path, name: str, source: Path, environment: dict[str, str]) -> None:
    """Build the ROS package in `source` into `cache / name`, and add it to `environment`."""
    build, prefix, python = cache / f"{name}-build", cache / name, cache / "venv/bin/python"
    messages = hash_inputs(source.glob("msg/*.msg"))
    patterns = ("CMakeLists.txt", "package.xml", "launch/*.py", "config/*.*", "resource/*")
    files = [path for pattern in patterns for path in source.glob(pattern) if path.is_file()]
    step = SetupStep(cache, name, hash_inputs(files, messages))
    if step.is_outdated:
        shutil.rmtree(prefix, ignore_errors=True)
        if SetupStep(cache, f"{name}-messages", messages).is_outdated:
            shutil.rmtree(build, ignore_errors=True)
        # CMake rejects a source directory that contains the venv, so build from a copy.
        source_copy = cache / f"{name}-source"
        shutil.rmtree(source_copy, ignore_errors=True)
        for path in [*files, *source.glob("msg/*.msg")]:
            (source_copy / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(path, source_copy / path.relative_to(source))
        options = {
            "CMAKE_INSTALL_PREFIX": prefix,
            "Python3_EXECUTABLE": python,
            "PYTHON_EXECUTABLE": python,
            "PYTHON_INSTALL_DIR": "python",
            "BUILD_TESTING": "OFF",
            "INSTALL_LIBRARY": "OFF",
        }
        definitions = [f"-D{key}={value}" for key, value in options.items()]
        with step.track_progress(f"building the messages of {name}"):
            step.run("cmake", "-S", source_copy, "-B", build, *definitions, environment=environment)
            jobs = f"-j{os.cpu_count() or 1}"
            step.run(
                "cmake", "--build", build, jobs, "--target", "install", environment=environment
            )
        (cache / f"{name}-messages.done").write_text(messages)
    prepend_path(environment, "AMENT_PREFIX_PATH", prefix)
    prepend_path(environment, "LD_LIBRARY_PATH", prefix / "lib")
    prepend_path(environment, "PYTHONPATH", prefix / "python")
