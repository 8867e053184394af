"""A first kernel, and what it compiles to."""

# --8<-- [start:kernel]
import numpy as np

import forgec as fc


@fc.kernel
def saxpy(a, x, y):
    i = fc.global_idx()
    if i < len(y):
        y[i] += a * x[i]


# --8<-- [end:kernel]

# --8<-- [start:launch]
x = fc.to_device(np.arange(1000, dtype=np.float32))
y = fc.ones(1000, np.float32)
saxpy[4, 256](2.0, x, y)  # 4 blocks of 256 threads
saxpy.forall(len(y))(2.0, x, y)  # as many as it takes
assert y.numpy()[:3].tolist() == [1, 5, 9]
# --8<-- [end:launch]

if __name__ == "__main__":
    # --8<-- [start:inspect]
    compiled = saxpy.compile(2.0, x, y, target="sm_90")
    print(compiled.ptx)
    assert "fma.rn.f32" in compiled.ptx and not compiled.resources.float64_lines
    # --8<-- [end:inspect]
