"""The build backend: setuptools, after compiling the C library. With no compiler, it asks pip for one."""

import native
from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403 - the other hooks stay as they are


def _compiler_requirements():
    return [] if native.system_compiler() else ["ziglang>=0.13"]


def get_requires_for_build_wheel(config_settings=None):
    return build_meta.get_requires_for_build_wheel(config_settings) + _compiler_requirements()


def get_requires_for_build_editable(config_settings=None):
    return build_meta.get_requires_for_build_editable(config_settings) + _compiler_requirements()


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    native.build(force=True)  # a library that is there may have come from another machine
    return build_meta.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    native.build(force=True)
    return build_meta.build_editable(wheel_directory, config_settings, metadata_directory)
