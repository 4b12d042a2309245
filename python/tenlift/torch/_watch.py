"""Noticing every write to the tensors that a program holds copies of.

A tensor's version misses writes through `.data`, by fused optimisers and to running statistics. But PyTorch can mark a
storage as copy-on-write, and drops the mark whenever it gives out a writable address. With no second owner of the
memory, neither step copies or moves anything, so the mark says at little cost that a storage is untouched.

An address that was given out earlier gets past the mark. So a tensor is watched only if PyTorch allocated its memory
and nothing else refers to it, as a NumPy array or a DLPack capsule would.
"""

import contextlib
import operator
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

_C: Any = torch._C
_is_marked = _C._is_cow_tensor
_storage, _version = torch.Tensor.untyped_storage, operator.attrgetter("_version")
# `data_ptr` would drop the mark. Older releases of PyTorch lack the first of these.
address: Callable[[torch.Tensor], int] = getattr(
    torch.Tensor, "const_data_ptr", lambda it: _C._data_address(it) + it.storage_offset() * it.element_size()
)

# A storage has one mark for all who watch it. Whoever marks it again tells the others, who could no longer see a write.
_watches: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet["Watch"]] = weakref.WeakKeyDictionary()
_lock = threading.RLock()


class Watch:
    """Watches as many as it can of the tensors at `wanted` in a list of inputs. Those are at `positions`.

    It calls `on_free` when the storage of one is freed. Another may then take its address, which `holds` cannot see.
    """

    def __init__(self, inputs: Sequence[Any], wanted: Sequence[int], on_free: Callable[[Any], None]) -> None:
        # The ids of the storages that were touched and have been marked again.
        self._missed: set[int] = set()
        with _lock:
            _leave_files([inputs[at] for at in wanted])
            private = _private_storages([inputs[at] for at in wanted])
            self.positions = [at for at in wanted if _storage(inputs[at]) in private and self._mark(inputs[at])]
            self._pick = picker(self.positions)
            tensors = self._pick(inputs)
            # A weak reference to the tensor itself would make `torch.utils.swap_tensors` refuse it.
            self._storages = [weakref.ref(_storage(each), on_free) for each in tensors]
            self._version = _any_version if any(each.is_inference() for each in tensors) else _version
            self._versions = list(map(self._version, tensors))
            self._state = [*[True] * len(tensors), *map(address, tensors), *self._versions]

    def _mark(self, tensor: torch.Tensor) -> bool:
        storage = _storage(tensor)
        if not _is_marked(tensor):
            for watch in _watches.pop(storage, ()):
                watch._missed.add(id(storage))
            try:
                torch._lazy_clone(tensor.detach())
            except RuntimeError:
                # The memory is shared with other processes, or belongs to another library.
                return False
        _watches.setdefault(storage, weakref.WeakSet()).add(self)
        return True

    def holds(self, inputs: Sequence[Any]) -> bool:
        """Whether the watched tensors are certainly what they were."""
        tensors = self._pick(inputs)
        state = [*map(_is_marked, tensors), *map(address, tensors), *map(self._version, tensors)]
        return state == self._state and not self._missed

    def touched(self, inputs: Sequence[Any]) -> set[int]:
        """The positions of the tensors whose memory was open to a write that left their version alone."""
        return {
            at
            for at, tensor, version in zip(self.positions, self._pick(inputs), self._versions, strict=True)
            if self._version(tensor) == version and (not _is_marked(tensor) or id(_storage(tensor)) in self._missed)
        }


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A quick function from a list to its items at `positions`."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _any_version(tensor: torch.Tensor) -> int:
    """A tensor that was made in inference mode has no version."""
    return 0 if tensor.is_inference() else tensor._version


def _private_storages(tensors: Sequence[torch.Tensor]) -> dict[torch.UntypedStorage, list[torch.Tensor]]:
    """The storages that nothing refers to but these tensors and those that they are views of, each with its own."""
    holders: dict[torch.UntypedStorage, dict[int, torch.Tensor]] = defaultdict(dict)
    for tensor in tensors:
        for each in (tensor, tensor._base):
            if each is not None and _storage(each) is _storage(tensor):
                holders[_storage(tensor)][id(each)] = each

    def is_private(storage: torch.UntypedStorage, own: list[torch.Tensor]) -> bool:
        # Each has one more reference, from its Python object. A DLPack capsule refers to the tensor, not the storage.
        references = len(own) + sum(each._base is not None for each in own)
        is_exported = sum(each._use_count() for each in own) > references
        return not is_exported and _C._storage_Use_Count(storage._cdata) == len(own) + 1

    return {storage: [*own.values()] for storage, own in holders.items() if is_private(storage, [*own.values()])}


def _leave_files(tensors: Sequence[torch.Tensor]) -> None:
    """Gives memory of their own to the tensors that are only a private mapping of a file, which cannot be marked.

    That is how safetensors and `torch.load(mmap=True)` leave weights. A write never reaches such a file, so no one is
    cut off from the tensor, unless the file is still open: then something like `numpy.memmap` may share the mapping.
    """
    foreign = [each for each in tensors if not _storage(each).resizable() and not _is_marked(each)]
    spans = _mappings_of_closed_files() if foreign else []
    for storage, own in _private_storages(foreign).items():
        if any(storage.data_ptr() in span for span in spans):
            copy = storage.clone()  # type: ignore[no-untyped-call]
            for each in own:
                with torch.inference_mode(each.is_inference()):
                    each.data = each.new_empty(0).set_(copy, each.storage_offset(), each.shape, each.stride())


def _mappings_of_closed_files() -> list[range]:
    """The addresses at which this process maps files privately that it no longer has open. Only Linux lists them."""
    process = Path("/proc/self")
    if not (process / "maps").exists():
        return []
    inodes = {0}
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(OSError):
            inodes.add(os.stat(descriptor).st_ino)
    rows = [line.split() for line in (process / "maps").read_bytes().splitlines()]
    # A library is mapped in this way too, and its code may write to its data.
    inodes |= {int(row[4]) for row in rows if b"x" in row[1]}
    private = (row[0].split(b"-") for row in rows if row[1].endswith(b"p") and int(row[4]) not in inodes)
    return [range(int(start, 16), int(end, 16)) for start, end in private]
