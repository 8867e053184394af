"""Asynchronous copies, and streaming loads and stores."""

from __future__ import annotations

from typing import Any

import numpy as np

from forgec.frontend.lowlevel import assembly, option, override, pointer_to, reinterpret, space_of, target
from forgec.intrinsics import vectors
from forgec.intrinsics.aliases import Array, Index
from forgec.intrinsics.meta import as_stored, is_constant, unroll
from forgec.intrinsics.vectors import access_width, is_wide, locate_run


def _copies_asynchronously() -> bool:
    return target("architecture") >= 80


@override(vectors.start_copy, "cuda")
def _start_copy(dst: Array, i: Index, src: Array, j: Index, n: int, valid: bool, aligned: bool) -> None:
    size = n * src.itemsize
    width = access_width(size)
    level = "cg" if width == 16 else "ca"
    spaces = space_of(src), space_of(dst)
    if _copies_asynchronously() and spaces == ("global", "shared") and dst.dtype == src.dtype and width >= 4:
        # Checked mode would object to the index of a copy that reads nothing.
        if not option("checked") or valid:
            (to_row, to), (from_row, start) = locate_run(dst, i, n), locate_run(src, j, n)
            if is_wide(to_row, to, n, aligned) and is_wide(from_row, start, n, aligned):
                pointers = pointer_to(to_row, to, "write"), pointer_to(from_row, start, "read")
                for offset in unroll(range(0, size, width)):
                    text = f"cp.async.{level}.shared.global [$0+{offset}], [$1+{offset}], {width}"
                    if is_constant(valid) and valid:
                        assembly(f"{text};", "r,l", None, *pointers)
                    else:
                        assembly(f"{text}, $2;", "r,l,r", None, *pointers, np.uint32(width if valid else 0))
                return
    vectors.copy_now(dst, i, src, j, n, valid, aligned)


@override(vectors.async_commit, "cuda")
def _async_commit() -> None:
    if _copies_asynchronously():
        assembly("cp.async.commit_group;", "", None)


@override(vectors.wait_for_copies, "cuda")
def _wait_for_copies(pending: int) -> None:
    if _copies_asynchronously():
        assembly(f"cp.async.wait_group {pending};", "", None)


@override(vectors.prefetch, "cuda")
def _prefetch(x: Array, i: Index) -> None:
    assembly("prefetch.global.L2 [$0];", "l", None, pointer_to(x, i, "read"))


def _streams(row: Array, n: int) -> bool:
    return space_of(row) == "global" and access_width(n * row.itemsize) == 16


@override(vectors.load_streaming, "cuda")
def _load_streaming(row: Array, start: int, n: int) -> Any:
    if not _streams(row, n):
        return vectors.load_wide(row, start, n)
    pointer, four = pointer_to(row, start, "read"), (np.uint32,) * 4
    words = tuple(
        assembly(f"ld.global.cs.v4.b32 {{$0, $1, $2, $3}}, [$4+{offset}];", "=r,=r,=r,=r,l", four, pointer)
        for offset in range(0, n * row.itemsize, 16)
    )
    return reinterpret(words, (row.dtype,) * n)


@override(vectors.store_streaming, "cuda")
def _store_streaming(row: Array, start: int, values: Any) -> None:
    if not _streams(row, len(values)):
        vectors.store_wide(row, start, values)
        return
    pointer, count = pointer_to(row, start, "write"), len(values) * row.itemsize // 16
    elements = tuple(as_stored(value, row.dtype) for value in values)
    for at, words in enumerate(reinterpret(elements, ((np.uint32,) * 4,) * count)):
        assembly(
            f"st.global.cs.v4.b32 [$0+{16 * at}], {{$1, $2, $3, $4}};", "l,r,r,r,r", None, pointer, *words
        )
