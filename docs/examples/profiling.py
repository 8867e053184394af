"""Two transposes to time and to profile."""

import nvtx

import forgec as fc
from forgec import stdlib


# --8<-- [start:kernel]
@fc.kernel(lineinfo=True)
def transpose(a, out):
    j, i = fc.global_idx(0), fc.global_idx(1)
    if i < a.shape[0] and j < a.shape[1]:
        out[j, i] = a[i, j]


n = 1024 if fc.default_device().is_host else 8192
a = stdlib.random.Generator(0).uniform(size=(n, n), dtype="float32")
out = fc.empty((n, n), "float32")
# --8<-- [end:kernel]

# --8<-- [start:ranges]
with nvtx.annotate("naive"):
    transpose.forall((n, n))(a, out)
with nvtx.annotate("library"):
    expected = stdlib.copy(a.T)
assert (out.numpy() == expected.numpy()).all()
# --8<-- [end:ranges]

# --8<-- [start:benchmark]
print(fc.benchmark(transpose.forall((n, n)), a, out, bytes=2 * a.nbytes))
print(fc.benchmark(stdlib.copy, a.T, out, bytes=2 * a.nbytes))
# --8<-- [end:benchmark]
