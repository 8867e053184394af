"""Finds data races, reads of unwritten shared memory and skipped barriers while a kernel runs.

`probes` picks the operations to watch, and the kernel calls `watch.watch` before each. `shadow` remembers
the latest accesses to every byte, and `history` says whether one of those happens before the present.
`meetings` follows the scheduler, and `findings` turns what was found into a `KernelError`.

Only one worker runs at a time, so none of this state needs atomics.
"""
