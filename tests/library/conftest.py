import pytest
from folding import TINY

from forgec.stdlib import tuning


@pytest.fixture(params=["own", "tiny"])
def sizes(request, device):
    """The device's own tuning table, and one so small that short arrays cross every boundary."""
    with tuning.use(TINY if request.param == "tiny" else tuning.table_for(device.target)):
        yield request.param
