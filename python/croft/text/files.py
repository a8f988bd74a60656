"""A build's files, as text and as JSON."""

import json
from collections.abc import Callable, Collection
from typing import Any, Self

from croft.errors import InvalidError
from croft.model import Model


class Files:
    def __init__(self, owner: str, names: Collection[str], read: Callable[[str], bytes]) -> None:
        self.owner = owner
        self.names = names
        self._read = read

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(f"{model.name}@{model.build}", model.files, model.read_file)

    def text(self, name: str) -> str:
        try:
            return self._read(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.fault(name, "it is not UTF-8") from None

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.text(name))
        except json.JSONDecodeError as cause:
            raise self.fault(name, f"it is not JSON: {cause}") from None

    def settings(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        value = self.json(name) if name in self.names else {}
        if not isinstance(value, dict):
            raise self.fault(name, "it is not a JSON object")
        return value

    def fault(self, name: str, cause: object) -> InvalidError:
        return InvalidError(f"cannot use {name} of {self.owner}: {cause}")
