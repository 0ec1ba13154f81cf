"""Nested values as JSON and YAML hold them: settings before they are typed, and records on the disk."""

from collections.abc import Mapping
from typing import Any

Values = dict[str, Any]
Section = Mapping[str, Any]  # the same, where it is only read
