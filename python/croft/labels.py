"""Turns the strings and dicts of a classical model into the numbers that it works on, and back."""

import json
from collections.abc import Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from croft import _native
from croft.errors import InvalidError
from croft.tensors import Array, Port

LABELS_FILE = "croft/labels.json"


class Labels:
    """What the numbers of a model's ports stand for.

    As in ONNX Runtime, a tensor of strings is an array of `str` objects, a ZipMap's result is a
    list with a dict for each row, and a DictVectorizer's input is a dict. In the model, a string
    is its place in `strings`.
    """

    def __init__(self, contents: bytes, inputs: Sequence[Port], results: Sequence[Port]) -> None:
        described = json.loads(contents)
        self.strings: Array = np.array(described["strings"], object)
        self._codes = {string: code for code, string in enumerate(described["strings"])}
        # Each has the columns of its keys, or None for strings.
        self._inputs = [
            (port, places_of(meaning["keys"]) if "keys" in meaning else None)
            for port in inputs
            if (meaning := described["inputs"].get(port.name))
        ]
        self._results = [
            (number, places_of(meaning["keys"]) if "keys" in meaning else None)
            for number, port in enumerate(results)
            if (meaning := described["results"].get(port.name))
        ]
        self.takes_numbers = not self._inputs

    def encode(self, feed: Mapping[str, Any]) -> tuple[dict[str, Any], Array]:
        """The inputs by name as numbers, and `strings` with those that are new to the model."""
        encoded = dict(feed)
        new: dict[str, int] = {}
        for port, places in self._inputs:
            if port.name in feed and places is None:
                encoded[port.name] = self._encode_strings(port, feed[port.name], new)
            elif port.name in feed and places is not None:
                encoded[port.name] = encode_map(port, feed[port.name], places)
        strings = np.append(self.strings, np.array(list(new), object)) if new else self.strings
        return encoded, strings

    def _encode_strings(self, port: Port, given: Any, new: dict[str, int]) -> Array:
        array = np.asarray(given)
        if array.dtype.kind not in "OSTU" and array.size:
            raise InvalidError(f'input "{port.name}" takes strings, not {array.dtype}')
        items = array.ravel().tolist()
        texts = list(map(bytes.decode if array.dtype.kind == "S" else str, items))
        codes = np.fromiter(map(self._codes.get, texts, repeat(-1)), np.int64, len(texts))
        for place in np.flatnonzero(codes < 0).tolist():
            codes[place] = new.setdefault(texts[place], len(self.strings) + len(new))
        return codes.reshape(array.shape)

    def decode(self, results: list[Any], strings: Array | None = None) -> list[Any]:
        """Replaces items of the list of all results, and returns it. `encode` gave `strings`."""
        for number, places in self._results:
            array = results[number]
            if places is None:
                table = self.strings if strings is None else strings
                results[number] = table[array] if array.ndim else np.array(table[array], object)
            else:
                results[number] = _native.zip_rows(places, array)
        return results


def places_of(keys: Sequence[Any]) -> dict[Any, int]:
    """In order of key, as ONNX Runtime's dicts are."""
    return dict(sorted((key, place) for place, key in enumerate(keys)))


def encode_map(port: Port, given: Any, places: Mapping[Any, int]) -> Array:
    """Keys that the model does not know are left out."""
    if isinstance(given, list) and len(given) == 1:
        given = given[0]
    if not isinstance(given, Mapping):
        raise InvalidError(f'input "{port.name}" takes one dict, not a {type(given).__name__}')
    row = np.zeros((1, port.shape[1] or 0), port.dtype)
    for key, value in given.items():
        if key in places:
            row[0, places[key]] = value
    return row
