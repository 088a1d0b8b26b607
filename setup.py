"""Add what CMake builds (messages, services, launch files) to a pip install.

colcon does not read this file. Everything else that pip needs is in `pyproject.toml`.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Command, Distribution, setup

PACKAGE_NAME = "ros_refexp"
"""The name of both the Python package and the ament package."""
SOURCE_DIRECTORY = Path(__file__).resolve().parent
"""The root of the checkout."""


def build_with_cmake(ros_prefix: Path, build_directory: Path, prefix: Path) -> None:
    """Build the ament package against the ROS wheels in `ros_prefix`; install it in `prefix`."""
    library_directories = [
        ros_prefix / "lib",
        *ros_prefix.glob("lib/python*/site-packages/ros_*.libs"),
    ]
    environment = os.environ | {
        "AMENT_PREFIX_PATH": str(ros_prefix),
        "CMAKE_PREFIX_PATH": str(ros_prefix),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, library_directories)),
    }
    cmake_options = [
        "-DBUILD_TESTING=OFF",
        f"-DCMAKE_INSTALL_PREFIX={prefix}",
        f"-DCMAKE_PROJECT_INCLUDE={SOURCE_DIRECTORY / 'cmake' / 'ros_wheels.cmake'}",
        f"-DPython3_EXECUTABLE={sys.executable}",
    ]
    for arguments in (
        ["-S", SOURCE_DIRECTORY, "-B", build_directory, *cmake_options],
        ["--build", build_directory, "--parallel", str(os.cpu_count())],
        ["--install", build_directory],
    ):
        subprocess.run(["cmake", *arguments], env=environment, check=True)


class InstallData(Command):
    """Install the weights and the generated interfaces. Editable installs run this too."""

    def initialize_options(self) -> None:
        """Leave `install_dir` unset, for the `install` command to determine."""
        self.install_dir = None

    def finalize_options(self) -> None:
        """Set `install_dir` to the directory that becomes the environment's root."""
        self.set_undefined_options("install", ("install_data", "install_dir"))

    def run(self) -> None:
        """Copy the weights and interfaces into the wheel's staging directory."""
        package_directory = Path(self.get_finalized_command("install").install_lib) / PACKAGE_NAME
        if not self.get_finalized_command("build_py").editable_mode:
            shutil.copytree(SOURCE_DIRECTORY / "models", package_directory / "models")
        # Where there are no ROS wheels, pip installs the Python API and the command line alone.
        if ament_spec := find_spec("ament_package"):
            with TemporaryDirectory() as temporary_directory:
                prefix = Path(temporary_directory) / "install"
                build_with_cmake(
                    Path(ament_spec.origin).parents[4], Path(temporary_directory) / "build", prefix
                )
                self.copy_interfaces(prefix, package_directory)

    def copy_interfaces(self, prefix: Path, package_directory: Path) -> None:
        """Put generated Python in the package, and libraries and `share` in the environment."""
        (built_package,) = prefix.glob(f"lib/python*/site-packages/{PACKAGE_NAME}")
        for kind in ("msg", "srv"):
            shutil.copytree(
                built_package / kind, package_directory / kind, ignore=shutil.ignore_patterns("*.c")
            )
        for extension in built_package.glob("*.so"):
            shutil.copy(extension, package_directory)
        for subdirectory in ("lib", "share"):
            shutil.copytree(
                prefix / subdirectory,
                Path(self.install_dir) / subdirectory,
                ignore=shutil.ignore_patterns("python3*"),
            )


class BinaryDistribution(Distribution):
    """A distribution for one platform and Python version, with data generated at build time."""

    def has_ext_modules(self) -> bool:
        """Return True, so that the wheel is tagged for this platform."""
        return True

    def has_data_files(self) -> bool:
        """Return True, so that `InstallData` runs."""
        return True

    has_data = has_data_files  # An editable install calls it by this name.


setup(distclass=BinaryDistribution, cmdclass={"install_data": InstallData})
