"""Shows a vtheap heap's name and counters in gdb. Load it with `source vtheap_gdb.py`.

It only reads memory, so it needs no debug symbols of the library's, and works on a core dump.
"""

from collections.abc import Iterator
from typing import NamedTuple

import gdb

# In a handle, the address of its heap's Layout, or null for any other kind of allocator.
LAYOUT_POINTER = 32
MAGIC = 0x7674_6865_6170_0001
NAME_SIZE = 64
WORD = 8


class Layout(NamedTuple):
    """Where the counters are. src/heap/layout.rs describes each field."""

    magic: int
    classes: int
    name: int
    limit: int
    large: int
    orphans: int
    first_cache: int
    next_cache: int
    cache_lists: int
    cache_bins: int
    cache_bins_in_use: int
    lent: int
    spans_with_bin: int
    next_span: int
    span_bin: int
    span_block_size: int
    bin_size: int
    bin_pushes: int
    bin_pops: int
    bin_block_size: int


def read(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def number(address: int, size: int = WORD) -> int:
    return int.from_bytes(read(address, size), "little")


def linked(head: int, next_offset: int) -> Iterator[int]:
    """The nodes of a list. It ends even in a program that was stopped while it changed the list."""
    seen = {0}
    node = number(head)
    while node not in seen:
        seen.add(node)
        yield node
        node = number(node + next_offset)


class HeapPrinter:
    def __init__(self, handle: int, layout: Layout) -> None:
        self.handle = handle
        self.layout = layout

    def to_string(self) -> str:
        name = read(self.handle + self.layout.name, NAME_SIZE).split(b"\0")[0].decode(errors="replace")
        shown = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in name)
        return f'{self.handle:#x} heap "{shown}"' if name else f"{self.handle:#x} heap"

    def children(self) -> Iterator[tuple[str, gdb.Value]]:
        blocks, size = (sum(column) % 2**64 for column in zip(*self.amounts(), strict=True))
        capacity = number(self.handle + self.layout.limit)
        for name, value in [("live_blocks", blocks), ("live_bytes", size), ("capacity", capacity)]:
            yield name, gdb.Value(value)

    def amounts(self) -> Iterator[tuple[int, int]]:
        """Blocks and bytes that add up to those that are live: all that were lent, less those in bins."""
        layout = self.layout
        caches = list(linked(self.handle + layout.first_cache, layout.next_cache))
        yield number(self.handle + layout.large), number(self.handle + layout.large + WORD)
        for lists in [self.handle + layout.orphans, *(cache + layout.cache_lists for cache in caches)]:
            yield number(lists + layout.lent), number(lists + layout.lent + WORD)
            for index in range(layout.classes):
                for span in linked(lists + layout.spans_with_bin + index * WORD, layout.next_span):
                    yield self.less(number(span + layout.span_bin), number(span + layout.span_block_size))
        for cache in caches:
            for index in range(2 * layout.classes):
                side, size_class = divmod(index, layout.classes)
                if number(cache + layout.cache_bins_in_use + side * WORD) >> size_class & 1:
                    local_bin = cache + layout.cache_bins + size_class * layout.bin_size
                    size = number(local_bin + layout.bin_block_size, 4)
                    yield self.less(cache + layout.cache_bins + index * layout.bin_size, size)

    def less(self, bin_address: int, block_size: int) -> tuple[int, int]:
        pushes = number(bin_address + self.layout.bin_pushes, 4) // 2
        pops = number(bin_address + self.layout.bin_pops, 4) // 2
        length = max(pushes - pops, 0)
        return -length, -length * block_size


def find_printer(value: gdb.Value) -> HeapPrinter | None:
    pointer = value.type.strip_typedefs()
    if pointer.code != gdb.TYPE_CODE_PTR or pointer.target().strip_typedefs().tag != "vth_allocator":
        return None
    try:
        address = number(int(value) + LAYOUT_POINTER)
        layout = Layout(*(number(address + index * WORD) for index in range(len(Layout._fields))))
    except gdb.error:
        return None
    return HeapPrinter(int(value), layout) if layout.magic == MAGIC else None


gdb.pretty_printers.append(find_printer)
