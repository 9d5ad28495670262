"""NumPy helpers and array types. A slot is the index of a document in a `DocumentTable`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type SlotArray = NDArray[np.intp]
type SlotMask = NDArray[np.bool_]
type ScoreArray = NDArray[np.floating[Any]]


def ensure_capacity(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Return `array` if it has `length` rows, else a longer copy padded with zeros. Untouched zeros take no memory."""
    if length <= len(array):
        return array
    # `flags.fnc` is True for a column-major array, whose layout is kept.
    resized = np.zeros((2 * length, *array.shape[1:]), array.dtype, order="F" if array.flags.fnc else "C")
    resized[: len(array)] = array
    return resized


def compute_dot_products(first: NDArray[Any], second: NDArray[Any]) -> ScoreArray:
    """Return `first @ second.T` without starting BLAS threads, which take 50 times as long on a busy machine."""
    return np.asarray(np.vecdot(first[:, None], second))


def get_start_offsets(lengths: Any) -> SlotArray:
    """Return the offset of each list in the concatenation of lists that have these `lengths`."""
    return np.asarray(np.cumsum(lengths) - lengths, np.intp)


def find_smallest_indices(values: NDArray[Any], count: int) -> SlotArray:
    """Return the indices of the `count` smallest `values`, unordered."""
    if count >= len(values):
        return np.arange(len(values))
    return np.argpartition(values, count)[:count]


def merge_slots(*slot_lists: list[int] | SlotArray) -> SlotArray:
    """Return the sorted union of `slot_lists`. `np.unique` would import `numpy.ma`, which is slower than a search."""
    slots: SlotArray = np.sort(np.concatenate(slot_lists))
    is_first = np.ones(len(slots), np.bool_)
    is_first[1:] = slots[1:] != slots[:-1]
    return slots[is_first]
