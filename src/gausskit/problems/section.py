"""A TOML table whose values are checked as they are read, with errors that say where."""

import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple, NoReturn


class Flag(NamedTuple):
    """A value from the command line, put in the place of the file's."""

    name: str
    value: Any


def suggestion(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    nearest = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"


class Section:
    def __init__(self, entries: object, where: str, keys: Iterable[str]) -> None:
        if not isinstance(entries, Mapping):
            raise ValueError(f"{where} must be a table of keys and values, not {entries!r}")
        self._entries, self.where = dict(entries), where
        keys = list(keys)
        for key in entries:
            if key not in keys:
                raise ValueError(f"{where} has an unknown key {key!r}; {suggestion(key, keys)}")

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def override(self, key: str, value: Any, *, dropping: Iterable[str] = ()) -> None:
        """Let the flag ``--key``, if it was given, replace that entry and the file's rivals."""
        if value is not None:
            for rival in dropping:
                if not isinstance(self._entries.get(rival), Flag):
                    self._entries.pop(rival, None)
            self._entries[key] = Flag(f"--{key}", value)

    def name(self, key: str) -> str:
        entry = self._entries.get(key)
        return entry.name if isinstance(entry, Flag) else f"{self.where} {key}"

    def get(self, key: str, default: Any = None) -> Any:
        entry = self._entries.get(key, default)
        return entry.value if isinstance(entry, Flag) else entry

    def refuse(self, key: str, wanted: str) -> NoReturn:
        if key not in self:
            raise ValueError(f"{self.where} needs {key}: {wanted}")
        raise ValueError(f"{self.name(key)} must be {wanted}, not {self.get(key)!r}")

    def at_most_one(self, *keys: str) -> None:
        given = [key for key in keys if key in self]
        if len(given) > 1:
            raise ValueError(f"give {' or '.join(map(self.name, given))}, not both")

    def table(self, key: str, keys: Iterable[str]) -> "Section":
        return Section(self.get(key, {}), f"{self.where} [{key}]".strip(), keys)

    def tables(self, key: str, keys: Iterable[str]) -> list["Section"]:
        entries = self.get(key, [])
        if not isinstance(entries, list):
            raise ValueError(f"{self.where} [{key}] can be repeated, so write it as [[{key}]]")
        return [
            Section(entry, f"{self.where} [[{key}]] {_label(entry, number)}", keys)
            for number, entry in enumerate(entries, 1)
        ]

    def text(self, key: str, default: str | None = None) -> str:
        value = self.get(key, default)
        if not isinstance(value, str):
            self.refuse(key, "text in quotes")
        return value

    def number(self, key: str) -> float:
        if not _is_number(self.get(key)):
            self.refuse(key, "a finite number")
        return float(self.get(key))

    def numbers(self, key: str, count: int, *, positive: bool = False) -> tuple[float, ...]:
        """One number for each of `count` axes; a lone number stands for all."""
        value = self.get(key)
        values = value if isinstance(value, list) else [value] * count
        if len(values) != count or not all(
            _is_number(item) and (item > 0 or not positive) for item in values
        ):
            kind = "positive" if positive else "finite"
            self.refuse(key, f"one {kind} number for each axis, of which the grid has {count}")
        return tuple(map(float, values))


def is_whole(value: object, least: int) -> bool:
    """Whether it is an integer, perhaps written like 1e6, of at least `least`."""
    return isinstance(value, int | float) and _is_number(value) and least <= value == int(value)


def _is_number(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return abs(value) < 1e308 and math.isfinite(value)


def _label(entry: object, number: int) -> str:
    name = entry.get("name") if isinstance(entry, dict) else None
    return repr(name) if isinstance(name, str) else f"number {number}"
