"""`save` and `load`: a zip of a JSON description and NumPy arrays, as docs/files.md sets out."""

import dataclasses
import json
import os
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxrc.capacity.result import Capacity
from jaxrc.capacity.surrogate import Surrogate
from jaxrc.capacity.weights import TaskWeights
from jaxrc.core.atomic import atomically
from jaxrc.core.parameters import Parametrised, size_names
from jaxrc.numerics.polynomials import Basis
from jaxrc.numerics.terms import Terms
from jaxrc.reservoirs import compose, esn, modal, network, nodes, nvar, stuart_landau
from jaxrc.search.optimise import Optimum
from jaxrc.tasks.task import Task
from jaxrc.training.classify import Classifier
from jaxrc.training.fit import Scores
from jaxrc.training.model import Model

FORMAT = 1
_OWN: dict[str, type] = {
    kind.__name__: kind
    for kind in (
        *(Basis, Capacity, Classifier, Model, Optimum, Scores, Surrogate, Task, TaskWeights, Terms),
        *(compose.Detector, compose.Parallel, compose.Series, compose.Shifted),
        *(esn.ESN, modal.Modal, network.Network, nvar.NVAR, stuart_landau.StuartLandau),
        *(nodes.Ikeda, nodes.LangKobayashi, nodes.MackeyGlass, nodes.Ring),
    )
}


def _field_names(kind: Any) -> list[str]:
    """What is stored. Sizes are not: they follow from the values, and may change with jaxrc."""
    if not dataclasses.is_dataclass(kind):
        return list(kind._fields)
    return [f.name for f in dataclasses.fields(kind) if f.name not in size_names(kind)]


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    kind = type(value)
    if isinstance(value, jax.Array | np.ndarray) and value.dtype.kind in "biufc":
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, jax.Array) else "numpy": len(arrays) - 1}
    if isinstance(value, np.generic):
        return _encode(value.item(), arrays)
    if value is None or isinstance(value, str | int | float):
        return value
    own = _OWN.get(kind.__name__) is kind
    if own or isinstance(value, Parametrised):
        fields = {name: _encode(getattr(value, name), arrays) for name in _field_names(kind)}
        return {"class" if own else "user_class": kind.__name__, "fields": fields}
    if kind in (tuple, list):
        return {kind.__name__: [_encode(item, arrays) for item in value]}
    if kind is dict:
        return {"dict": [[_encode(part, arrays) for part in pair] for pair in value.items()]}
    raise TypeError(f"a {kind.__name__} cannot be saved: a file holds numbers and text, never code")


def _decode(node: Any, archive: zipfile.ZipFile, classes: dict[str, type]) -> Any:
    def decode(item: Any) -> Any:
        return _decode(item, archive, classes)

    if not isinstance(node, dict):
        return node
    if "array" in node or "numpy" in node:
        with archive.open(f"{node.get('array', node.get('numpy'))}.npy") as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
        return jax.device_put(array) if "array" in node else array
    if "tuple" in node or "list" in node:
        return (
            tuple(map(decode, node["tuple"]))
            if "tuple" in node
            else list(map(decode, node["list"]))
        )
    if "dict" in node:
        return {decode(key): decode(item) for key, item in node["dict"]}
    if "user_class" in node and (name := node["user_class"]) not in classes:
        raise _UnknownClassError(
            f"it holds a {name}, a class of your own: pass classes=[{name}] to rc.load"
        )
    kind: Any = _OWN[node["class"]] if "class" in node else classes[node["user_class"]]
    values = {name: decode(item) for name, item in node["fields"].items()}
    if not issubclass(kind, eqx.Module) or kind.__dataclass_params__.init:
        return kind(**values)
    module = object.__new__(kind)  # Its own constructor takes other arguments than its fields.
    for name in _field_names(kind):
        object.__setattr__(module, name, values[name] if name in values else getattr(kind, name))
    return module


class _UnknownClassError(Exception):
    pass


def save(path: str | os.PathLike, value: Any) -> None:
    """Write a reservoir, model, capacity, surrogate, task or optimum, or a dictionary of them.

    The file is replaced only once the new one is whole.
    """
    arrays: list[np.ndarray] = []
    description = json.dumps({"jaxrc_format": FORMAT, "value": _encode(value, arrays)})
    with atomically(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr("jaxrc.json", description)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def load(path: str | os.PathLike, classes: Iterable[type] = ()) -> Any:
    """Read what `save` wrote, with JAX arrays in the present precision. It runs no code.

    Args:
        classes: Your own reservoir classes, if the file holds any.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            description = json.loads(archive.read("jaxrc.json"))
            if (version := description["jaxrc_format"]) <= FORMAT:
                return _decode(description["value"], archive, {c.__name__: c for c in classes})
    except _UnknownClassError as error:
        raise ValueError(f"cannot load {path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a jaxrc file ({error})") from error
    raise ValueError(
        f"{path} has format version {version}, newer than this jaxrc's {FORMAT}: upgrade jaxrc"
    )
