"""A Sobel filter and a summed-area table, checked against scikit-image. `python images.py FILE` draws."""

import math
import sys

import numpy as np
from skimage import data, filters, transform

import forgec as fc
from forgec import stdlib

photo = data.camera().astype(np.float32) / 255


# --8<-- [start:filter]
@fc.kernel
def sobel(image, edges):
    x, y = fc.global_idx(0), fc.global_idx(1)
    height, width = image.shape

    def at(dy, dx):
        return image[min(max(y + dy, 0), height - 1), min(max(x + dx, 0), width - 1)]

    if y < height and x < width:
        across = sum(weight * (at(d, 1) - at(d, -1)) for d, weight in ((-1, 1), (0, 2), (1, 1)))
        down = sum(weight * (at(1, d) - at(-1, d)) for d, weight in ((-1, 1), (0, 2), (1, 1)))
        edges[y, x] = math.sqrt((across * across + down * down) / 32)


image, edges = fc.to_device(photo), fc.empty(photo.shape, np.float32)
sobel.forall(photo.shape[::-1])(image, edges)
assert np.allclose(edges.numpy(), filters.sobel(photo), atol=1e-6)
# --8<-- [end:filter]

# --8<-- [start:table]
table = stdlib.scan(stdlib.scan(image, axis=1, dtype=np.float64), axis=0)
assert np.allclose(table.numpy(), transform.integral_image(photo, dtype=np.float64))

# Four entries give the sum of any box, so a blur costs the same whatever its size.
k = 15
corners = table[k:, k:], table[:-k, k:], table[k:, :-k], table[:-k, :-k]
blurred = stdlib.map(lambda a, b, c, d: (a - b - c + d) / k**2, *corners)
assert np.isclose(blurred[0, 0].item(), photo[1 : k + 1, 1 : k + 1].mean())
# --8<-- [end:table]

if sys.argv[1:]:
    from matplotlib.image import imsave

    panels = [each[:496:2, :496:2] for each in (photo, 3 * edges.numpy(), blurred.numpy())]
    imsave(sys.argv[1], np.hstack(panels), vmin=0, vmax=1, cmap="gray")
