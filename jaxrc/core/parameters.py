"""Modules whose parameters are checked array leaves, addressed by dotted paths.

A field is one of three things. A *parameter* holds a physical value and may be traced. A
*setting* is static and chosen by the user. A *size* is static and follows from the values: it
says how fine a step or how long a buffer they need, and a larger one is always safe.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxrc.core.arrays import is_traced
from jaxrc.core.checks import as_count, as_floats, unknown
from jaxrc.core.printing import Printed, show
from jaxrc.core.random import as_key, pack_key

Module = TypeVar("Module", bound=eqx.Module)

_RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "positive": lambda x: x > 0,
    "non-negative": lambda x: x >= 0,
    "in (0, 1]": lambda x: (x > 0) & (x <= 1),
}


def parameter(
    default: Any = dataclasses.MISSING,
    *,
    ndim: int | tuple[int, ...] = 0,
    must_be: str | None = None,
    drawn_from: tuple[str, ...] = (),
    kw_only: bool = True,
) -> Any:
    """Declare a continuous parameter of a reservoir.

    Args:
        default: A number, or None for a parameter that may be absent.
        ndim: The allowed numbers of axes.
        must_be: "positive", "non-negative" or "in (0, 1]".
        drawn_from: The fields from which the value is drawn when it is None.
        kw_only: Whether it must be given by name.
    """
    metadata = {"ndim": np.atleast_1d(ndim).tolist(), "must_be": must_be, "drawn_from": drawn_from}
    return eqx.field(default=default, kw_only=kw_only, metadata=metadata)


def setting(default: Any, *, least: int | None = None, kw_only: bool = True) -> Any:
    """Declare a static choice. With `least`, it is a whole number."""
    return eqx.field(default=default, static=True, kw_only=kw_only, metadata={"least": least})


def size(*, for_accuracy: bool = False) -> Any:
    """Declare a static size. One that is `for_accuracy` costs time in proportion."""
    metadata = {"size": True, "for_accuracy": for_accuracy}
    return eqx.field(default=None, static=True, kw_only=True, repr=False, metadata=metadata)


def key_field() -> Any:
    """Declare the field `key`, which keeps a key so that a module can be drawn again."""
    return eqx.field(default=None, kw_only=True, repr=False)


class Parametrised(Printed):
    """Converts and checks its fields, then works out its sizes."""

    def __post_init__(self) -> None:
        with jax.ensure_compile_time_eval():
            for field in dataclasses.fields(self):
                setattr(self, field.name, _converted(field, getattr(self, field.name)))
            for name, value in self._complete().items():
                setattr(self, name, value)
            if not is_traced(self) or any(getattr(self, name) is None for name in size_names(self)):
                for name, value in _typical(self)._needs(1.0).items():
                    setattr(self, name, value)

    def _complete(self) -> dict[str, Any]:
        """Check the fields against each other, and return values for those that were left out."""
        return {}

    def _needs(self, amplitude: float) -> dict[str, int]:
        """The sizes that these concrete values need, for inputs up to `amplitude`."""
        return {}


def _converted(field: dataclasses.Field, value: Any) -> Any:
    name, rules = field.name, field.metadata
    if value is None and field.default is None:
        return None
    if name == "key":
        packed = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jnp.floating)
        return value if packed else pack_key(as_key(value))
    if rules.get("least") is not None:
        return as_count(name, value, rules["least"])
    if "ndim" not in rules:
        return value
    array = as_floats(name, value)
    if array.ndim not in rules["ndim"]:
        kinds = " or ".join(("a number", "a vector", "a matrix")[n] for n in rules["ndim"])
        raise ValueError(f"{name} must be {kinds}, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} must not be empty")
    rule = rules["must_be"]
    if rule and not is_traced(array) and not _RULES[rule](np.asarray(array)).all():
        raise ValueError(f"{name} must be {rule}, got {show(array)}")
    return array


def size_names(module: Any) -> list[str]:
    """The sizes of a module or of its class."""
    return [field.name for field in dataclasses.fields(module) if field.metadata.get("size")]


def assign(module: Module, **values: Any) -> Module:
    """A copy with other values, unchecked. Unlike `eqx.tree_at`, it reaches static fields."""
    copy = object.__new__(type(module))
    for field in dataclasses.fields(module):
        object.__setattr__(copy, field.name, values.get(field.name, getattr(module, field.name)))
    return copy


def _typical(module: Module) -> Module:
    """A concrete stand-in: traced parameters take their defaults, or else one."""
    return assign(
        module,
        **{
            field.name: jnp.full(value.shape, default if isinstance(default, float) else 1.0)
            for field in dataclasses.fields(module)
            for value, default in [(getattr(module, field.name), field.default)]
            if isinstance(value, jax.core.Tracer)
        },
    )


def parts(module: eqx.Module) -> dict[str, eqx.Module]:
    """The modules that `module` is composed of, by name."""
    values = {field.name: getattr(module, field.name) for field in dataclasses.fields(module)}
    return {name: value for name, value in values.items() if isinstance(value, eqx.Module)}


def widened(module: Module, other: Module, *, accuracy: bool = True) -> Module:
    """`module` with sizes that also serve `other`; those for accuracy only if asked."""
    values: dict[str, Any] = {
        name: widened(part, getattr(other, name), accuracy=accuracy)
        for name, part in parts(module).items()
    }
    for field in dataclasses.fields(module):
        if field.metadata.get("size") and (accuracy or not field.metadata["for_accuracy"]):
            values[field.name] = max(getattr(module, field.name), getattr(other, field.name))
    return assign(module, **values)


def needs_accuracy(module: eqx.Module) -> bool:
    """Whether any part of `module` chooses a step."""
    own = any(field.metadata.get("for_accuracy") for field in dataclasses.fields(module))
    return own or any(map(needs_accuracy, parts(module).values()))


def paths(module: eqx.Module) -> list[str]:
    """The dotted path of every parameter and setting."""
    names = [
        f.name for f in dataclasses.fields(module) if f.init and f.name not in size_names(module)
    ]
    return names + [
        f"{name}.{path}" for name, part in parts(module).items() for path in paths(part)
    ]


def field_at(module: eqx.Module, path: str) -> tuple[dataclasses.Field, Any]:
    """The declaration and the value of the parameter or setting at `path`."""
    if path not in paths(module):
        raise unknown("parameter", path, paths(module))
    *parents, name = path.split(".")
    owner = functools.reduce(getattr, parents, module)
    return next(f for f in dataclasses.fields(owner) if f.name == name), getattr(owner, name)


def is_continuous(module: eqx.Module, path: str) -> bool:
    """Whether `path` can change without changing the module's structure."""
    field, value = field_at(module, path)
    return "ndim" in field.metadata or (field.name != "key" and eqx.is_inexact_array(value))


def _edit(module: Module, values: Mapping[str, Any], apply: Callable[..., Module]) -> Module:
    own = {path: value for path, value in values.items() if "." not in path}
    for name, part in parts(module).items():
        inner = {p.split(".", 1)[1]: v for p, v in values.items() if p.startswith(f"{name}.")}
        if inner:
            own[name] = _edit(own.get(name, part), inner, apply)
    return apply(module, **own)


def with_leaves(module: Module, values: Mapping[str, Any]) -> Module:
    """A copy with other arrays at the given paths: unchecked, and with the same sizes."""
    return _edit(module, values, assign)


def _rebuild(module: Module, **values: Any) -> Module:
    """Construct the module again, and draw again whatever the changed fields determine."""
    drawn = {f.name: f.metadata.get("drawn_from", ()) for f in dataclasses.fields(module)}
    implied: dict[str, Any] = {}
    reseeded = []
    for name, sources in drawn.items():
        changed = {s for s in sources if s in values}
        changed -= {s for s in changed - {"key"} if values[s] == getattr(module, s)}
        if name in values:
            if sources and values[name] is not None:
                implied |= {source: None for source in sources if source in ("nodes", "channels")}
        elif changed - {"key"}:
            implied[name] = None
        elif changed and module.key is not None:  # type: ignore[attr-defined]
            reseeded.append(name)
    rebuilt = dataclasses.replace(module, **implied | values)
    if not reseeded:
        return rebuilt
    # A new key draws again only what the old key drew, and leaves the user's own values alone.
    reseeded = [name for name in reseeded if getattr(module, name) is not None]
    blank: dict[str, Any] = dict.fromkeys(reseeded)
    old, new = dataclasses.replace(module, **blank), dataclasses.replace(rebuilt, **blank)

    def choose(name: str) -> Any:
        current, was, fresh = (getattr(m, name) for m in (module, old, new))
        same = current.shape == was.shape and jnp.allclose(current, was, rtol=1e-6, atol=0)
        return current if same is False else jnp.where(same, fresh, current)

    return dataclasses.replace(rebuilt, **{name: choose(name) for name in reseeded})


def replace(reservoir: Module, **values: Any) -> Module:
    """A validated copy of `reservoir` with other values.

    Parts of a composite are reached by dotted paths: `replace(r, **{"first.delay": 300})`. A new
    `key` or node count draws the mask or weights again. With concrete values the step and the
    buffers follow; traced values keep those of `reservoir` (see `cover`).
    """
    for path in values:
        field_at(reservoir, path)
    known = {path: value for path, value in values.items() if not is_traced(value)}
    traced = {path: value for path, value in values.items() if path not in known}
    with jax.ensure_compile_time_eval():
        for stage in filter(None, (known, traced)):
            reservoir = _edit(reservoir, stage, _rebuild)
    return reservoir


def reseeded(module: Module, seed: int) -> Module:
    """The module drawn again from `jax.random.key(seed)`; further parts get derived keys."""
    keyed = [path for path in paths(module) if path.split(".")[-1] == "key"]
    keyed.sort(key=lambda path: -path.count("."))  # A wrapper leaves its reservoir's draw alone.
    if not keyed:
        raise ValueError(f"{type(module).__name__} draws nothing at random, so it has no seed")
    key = jax.random.key(as_count("seed", seed))
    keys = [key] + [jax.random.fold_in(key, n) for n in range(1, len(keyed))]
    return replace(module, **dict(zip(keyed, keys, strict=True)))


def corners(module: Module, ranges: Mapping[str, Iterable]) -> list[Module]:
    """The module at each corner of a box, which is where it needs the most."""
    found = [module]
    for path, values in ranges.items():
        values = np.asarray(as_floats(path, values))
        shape = np.shape(field_at(module, path)[1])
        ends = [np.broadcast_to(end, shape) for end in (values.min(axis=0), values.max(axis=0))]
        found = [replace(corner, **{path: end}) for corner in found for end in ends]
    return found


def cover(reservoir: Module, **ranges: Iterable) -> Module:
    """`reservoir` with a step and buffers that serve all the given values of its parameters.

    Only your own `jax.vmap` or `jax.jit` over a wide range needs this, since traced values that
    a reservoir is not sized for give NaN. `sweep` and `optimise` call it themselves.

        wide = rc.cover(reservoir, pump=(0, 2), delay=(10, 20_000))
    """
    found = corners(reservoir, ranges)
    absent = [path for path in ranges if field_at(reservoir, path)[1] is None]
    reservoir = replace(reservoir, **{path: field_at(found[0], path)[1] for path in absent})
    return functools.reduce(widened, found, reservoir)
