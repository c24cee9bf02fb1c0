"""Give kernels a named tuple by its address, and not by value.

Numba passes a tuple as all the numbers in it: for a sweep, over a thousand in every call, which is slow to compile.
A pinned tuple is copied into memory once. A kernel reads its fields as usual, but cannot unpack it.
"""

import hashlib
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import types
from numba._dispatcher import compute_fingerprint
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

from gjamclust_kernels.jit import lean


class Reference(types.Type):
    """The type of a pinned tuple in a kernel. `target` is the type of the tuple itself."""

    def __init__(self, target: Any) -> None:
        self.target = target
        digest = hashlib.sha256(target.name.encode()).hexdigest()
        super().__init__(f"{target.instance_class.__name__}_{digest[:16]}")

    @property
    def key(self) -> Any:
        return self.target

    def field_type(self, name: str) -> Any:
        """Return the type of a field. An inner tuple stays in memory too, unless it holds only numbers."""
        kind = self.target[self.target.fields.index(name)]
        if isinstance(kind, types.BaseNamedTuple) and not all(each in types.number_domain for each in kind):
            return Reference(kind)
        return kind


register_model(Reference)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:
        return reference.field_type(name) if name in reference.target.fields else None


def _read(builder: Any, address: Any) -> Any:
    """Emit a load of each number at an address. They never change, which lets LLVM move the loads out of loops."""
    kind = address.type.pointee
    if not hasattr(kind, "elements"):
        number = builder.load(address)
        number.set_metadata("invariant.load", builder.module.add_metadata([]))
        return number
    whole = kind(None)
    for place in range(len(kind.elements)):
        whole = builder.insert_value(whole, _read(builder, cgutils.gep_inbounds(builder, address, 0, place)), place)
    return whole


@lower_getattr_generic(Reference)
def _field(context: Any, builder: Any, reference: Reference, value: Any, name: str) -> Any:
    """Emit the code of `reference.name`."""
    whole = builder.bitcast(value, context.get_value_type(reference.target).as_pointer())
    address = cgutils.gep_inbounds(builder, whole, 0, reference.target.fields.index(name))
    if isinstance(reference.field_type(name), Reference):
        return builder.bitcast(address, value.type)
    return _read(builder, address)


@intrinsic
def _write(typing: Any, value: Any, memory: Any) -> Any:
    """Emit the store of a tuple at the start of an array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(memory)(context, builder, values[1]).data
        builder.store(values[0], builder.bitcast(start, values[0].type.as_pointer()))
        return context.get_dummy_value()

    return types.void(value, memory), emit


@lean
def write(value: tuple, memory: np.ndarray) -> None:
    """Overwrite `memory` with a tuple as kernels hold it."""
    _write(value, memory)


@dataclass(frozen=True, eq=False)
class Layout:
    """How a named tuple lies in memory."""

    reference: Reference
    words: int
    """Its size, in units of eight bytes."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """The types with which `write` is compiled for it."""
        return self.reference.target, types.int64[::1]

    def pin(self, value: tuple) -> np.ndarray:
        """Return the memory that holds `value`. It points into the arrays of `value`, which must outlive it."""
        memory = np.zeros(self.words, np.int64)
        write(value, memory)
        return memory


_layouts: dict[bytes, Layout] = {}


def layout_of(value: tuple) -> Layout:
    """Return the layout of a named tuple. `numba.typeof` takes milliseconds, so it is asked once for each type."""
    fingerprint = compute_fingerprint(value)
    if fingerprint not in _layouts:
        kind = numba.typeof(value)
        context = cpu_target.target_context
        size = context.get_abi_sizeof(context.get_value_type(kind))
        _layouts[fingerprint] = Layout(Reference(kind), size // 8 + 1)
    return _layouts[fingerprint]
