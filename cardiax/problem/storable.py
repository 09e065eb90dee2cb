"""The parts of a design that a posterior file stores, under names that never change."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar

from cardiax.errors import InputError

_REGISTRY: dict[str, type[Storable]] = {}


class Storable:
    """A value whose class declares its own entry in the storage schema.

    `class Peak(Observation, kind="peak", schema={"state": "state"})` is stored as
    `{"kind": "peak", "state": ...}`. `schema` maps each stored key to the field that holds it, so
    a field can be renamed without changing the file format. A subclass inherits its `schema`.
    Any other dataclass field is stored under its own name.
    """

    kind: ClassVar[str]
    schema: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(
        cls, kind: str | None = None, schema: Mapping[str, str] | None = None
    ) -> None:
        cls.kind = kind or cls.__qualname__
        cls.schema = {**cls.schema, **(schema or {})}
        _REGISTRY[cls.kind] = cls

    def encode(self) -> dict[str, Any]:
        """Return this value in types that JSON holds."""
        record: dict[str, Any] = {"kind": self.kind}
        for key, field_name in _complete_schema(type(self)).items():
            value = getattr(self, field_name)
            record[key] = value.encode() if isinstance(value, Storable) else value
        return record


def decode_storable(record: Mapping[str, Any]) -> Any:
    """Invert `Storable.encode`.

    Args:
        record: Its result. Only a class that is already defined is built from it.
    """
    storable_type = _REGISTRY.get(record["kind"])
    if storable_type is None:
        raise InputError(
            f"The file holds data of the kind {record['kind']!r}, which is not defined here. "
            "Import the module that defines it, or open the draws with ArviZ."
        )
    schema = _complete_schema(storable_type)
    return storable_type(**{name: _decode_value(record[key]) for key, name in schema.items()})


def _complete_schema(storable_type: type[Storable]) -> dict[str, str]:
    schema = dict(storable_type.schema)
    if is_dataclass(storable_type):
        names = [field.name for field in fields(storable_type) if field.init]
        schema |= {name: name for name in names if name not in schema.values()}
    return schema


def _decode_value(value: Any) -> Any:
    if isinstance(value, list):  # The value was hashable, so this was a tuple.
        return tuple(map(_decode_value, value))
    return decode_storable(value) if isinstance(value, Mapping) else value
