"""A failure's report as one piece of PTX. Nearly every kernel has one, so it has to be cheap to compile."""

from __future__ import annotations

import numpy as np

from forgec.backends import mailbox
from forgec.frontend.lowlevel import assembly, device_word, hooks
from forgec.frontend.macros import NONE, Aggregate, Builder, Static, expands
from forgec.ir.values import Value

_POSITIONS = [f"%{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]


@expands(hooks.report_failure, target="cuda")
def _report_failure(b: Builder, message: Value, words: Aggregate) -> None:
    """It does what `forgec.intrinsics.reports` does for other targets. The mailbox's words start as zeros."""
    counters, mail = (b.call(device_word, Static(name)) for name in ("counters", "mail"))
    flag, kernel = (b.call(device_word, Static(name), Static(np.uint32)) for name in ("flag", "kernel"))
    lines = [
        ".reg .pred lost; .reg .b64 word; .reg .b32 half;",
        "mad.wide.u32 word, $2, 8, $0; st.relaxed.gpu.global.u64 [word], 1;",
        f"atom.relaxed.gpu.global.exch.b32 half, [$0+{8 * mailbox.CLAIMED}], 1;",
        "setp.ne.u32 lost, half, 0; @lost bra reported;",
        *(
            f"mov.u32 half, {register}; st.weak.global.u32 [$1+{8 * at}], half;"
            for at, register in enumerate(_POSITIONS, mailbox.POSITION)
        ),
        *(
            f"st.weak.global.u64 [$1+{8 * (mailbox.FAILURE_WORDS + at)}], ${5 + at};"
            for at in range(len(words.items))
        ),
        "cvt.u32.u64 half, $4; mov.b64 word, {half, $3};",
        f"st.release.sys.global.u64 [$1+{8 * mailbox.FAILURE}], word;",
        "reported:",
    ]
    text, constraints = "{ " + "\n".join(lines) + " }", "l,l,r,r,l" + ",l" * len(words.items)
    b.call(
        assembly, Static(text), Static(constraints), NONE, counters, mail, flag, kernel, message, *words.items
    )
