"""The ggml-host command's reports as data, and the paths of its files.

Plugins run in the command's process and never in Python's, so these functions are safe beside any ggml wheel.
"""

from ._command import CommandError, devices, doctor
from ._paths import command_path, include_dir, library_path, plugin_path, plugin_paths, prefix
from .report import Device, Report

__all__ = [
    "CommandError",
    "Device",
    "Report",
    "command_path",
    "devices",
    "doctor",
    "include_dir",
    "library_path",
    "plugin_path",
    "plugin_paths",
    "prefix",
]
