"""Sizes of tiles and groups: the built-in table, and what ``gausskit tune`` saved over it.

``tables/TOPIC.toml`` has a section per family of devices. ``default`` runs anywhere, and ``cpu``,
``nvidia`` (either backend), ``cuda`` and ``hopper`` (CUDA with clusters) override it in that order.
A subsection such as ``[nvidia.float64]`` holds for one type. ``[search]`` lists the values that
are worth trying for a key, and ``[search.cpu]`` does so for the CPU kernels.
"""

import hashlib
import json
import os
import tomllib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from gausskit.atomic import atomic_output
from gausskit.device.info import DeviceInfo

FORMAT_VERSION = 1

# By topic, then by the type's name, then by key.
Choices = dict[str, dict[str, dict[str, int]]]


@cache
def table(topic: str) -> dict[str, Any]:
    path = Path(__file__).with_name("tables") / f"{topic}.toml"
    return tomllib.loads(path.read_text(encoding="utf-8"))


class Tuning:
    """One device's sizes: ``device.tuning("blocked", dtype)["leaf_rows"]``."""

    def __init__(self, info: DeviceInfo, families: tuple[str, ...]) -> None:
        self._owner = {"backend": info.backend, "device": info.name, "driver": info.driver}
        self._families = families
        self._trial: dict[str, Mapping[str, int]] = {}
        self._resolved: dict[tuple[str, np.dtype[Any]], Mapping[str, int]] = {}
        # Rises whenever a size may have changed. Whoever caches a choice keys it on this.
        self.revision = 0

    def __call__(self, topic: str, dtype: np.dtype[Any]) -> Mapping[str, int]:
        sizes = self._resolved.get((topic, dtype))
        if sizes is None:
            built_in = self.built_in(topic, dtype)
            saved = self._saved.get(topic, {}).get(dtype.name, {})
            # A file from another release may name sizes or values that this one has no use for.
            offered = self.candidates(topic)
            usable = {key: value for key, value in saved.items() if value in offered.get(key, ())}
            sizes = self._resolved[topic, dtype] = {
                **built_in,
                **usable,
                **self._trial.get(topic, {}),
            }
        return sizes

    def built_in(self, topic: str, dtype: np.dtype[Any]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for family in self._families:
            section = table(topic).get(family, {})
            sizes.update({key: value for key, value in section.items() if isinstance(value, int)})
            sizes.update(section.get(dtype.name, {}))
        return sizes

    def candidates(self, topic: str) -> dict[str, list[int]]:
        """The values worth trying on this kind of device, by key."""
        search = table(topic).get("search", {})
        section = search.get("cpu", {}) if "cpu" in self._families else search
        return {key: values for key, values in section.items() if isinstance(values, list)}

    @contextmanager
    def trying(self, topic: str, sizes: Mapping[str, int]) -> Iterator[None]:
        """Override some sizes of a topic, for every type."""
        before = self._trial
        self._trial = {**before, topic: {**before.get(topic, {}), **sizes}}
        self._changed()
        try:
            yield
        finally:
            self._trial = before
            self._changed()

    @property
    def path(self) -> Path:
        """Where this device's and driver's choices are saved."""
        folder = os.environ.get("GAUSSKIT_TUNING_DIR") or platformdirs.user_config_dir("gausskit")
        digest = hashlib.sha256("\0".join(self._owner.values()).encode()).hexdigest()
        return Path(folder, f"tuning-{digest[:16]}.json")

    def save(self, choices: Choices) -> None:
        """Store choices, keeping those of other topics and types."""
        merged = {
            topic: {**self._saved.get(topic, {}), **choices.get(topic, {})}
            for topic in sorted({*self._saved, *choices})
        }
        content = {"version": FORMAT_VERSION, **self._owner, "sizes": merged}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_output(self.path) as file:
            file.write(json.dumps(content, indent=2).encode())
        self._saved = merged
        self._changed()

    def reset(self) -> bool:
        """Go back to the built-in table. Returns whether there was a file to remove."""
        existed = self.path.exists()
        self.path.unlink(missing_ok=True)
        self._saved = {}
        self._changed()
        return existed

    @cached_property
    def _saved(self) -> Choices:
        try:
            return _parse(self.path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            warnings.warn(
                f"ignoring the tuning file {self.path}, which cannot be read ({error!r}). "
                "Run `gausskit tune` to replace it.",
                RuntimeWarning,
                stacklevel=1,
            )
            return {}

    def _changed(self) -> None:
        self._resolved = {}
        self.revision += 1


def _parse(stored: bytes) -> Choices:
    content = json.loads(stored)
    if content["version"] != FORMAT_VERSION:
        raise ValueError(f"format version {content['version']}")
    choices: Choices = content["sizes"]
    for by_type in choices.values():
        for sizes in by_type.values():
            if any(type(value) is not int for value in sizes.values()):
                raise ValueError("a size is not an integer")
    return choices
