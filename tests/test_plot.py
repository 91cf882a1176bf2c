import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jaxrc as rc
from tests.helpers import register

INPUTS = np.random.default_rng(0).uniform(-1, 1, 2000)
PAST = register(INPUTS, 4)


@pytest.fixture
def ax():
    yield plt.subplots()[1]
    plt.close("all")


def test_capacity_pictures_show_the_values(ax):
    capacity = rc.ipc(np.stack([PAST[:, 1], PAST[:, 0] * PAST[:, 3]], 1), INPUTS, {1: 3, 2: 4})
    assert rc.plot.memory(capacity, ax=ax) is ax
    assert_allclose(ax.lines[0].get_ydata(), [0, 1, 0])
    assert np.argwhere(rc.plot.second_order(capacity).images[0].get_array() > 0.9).tolist() == [
        [0, 3],
        [3, 0],
    ]
    assert_allclose([bar.get_height() for bar in rc.plot.capacity(capacity).patches], 1, atol=0.01)
    task = rc.Task(INPUTS, PAST[:, 0] * PAST[:, 2], lags={2: 3})
    assert rc.plot.task_weights(task).get_xticklabels()[0].get_text() == "0, 2"


def test_sweep_pictures_use_the_axes(ax):
    stacked = xr.Dataset({"1": ("delay", [1, 2]), "2": ("delay", [3, 4])}, {"delay": [10, 20]})
    assert rc.plot.capacity(stacked, ax=ax).dataLim.y1 == 6
    plane = xr.DataArray([[1, 2, 3], [4, 5, np.nan]], {"delay": [1, 2], "clock": [1, 2, 3]})
    assert rc.plot.heat_map(plane, log=True).collections[0].get_array()[2, 0] == 3
    with pytest.raises(ValueError, match="two axes"):
        rc.plot.heat_map(plane[0])
    legend = rc.plot.predictions([1, 2, 3, np.nan], [6, 4, 2, 0]).get_legend()
    assert legend.get_texts()[0].get_text() == "r = -1.000"


def test_mode_and_history_pictures(ax):
    modal = rc.Modal([-1.0, -30.0, -9.0])
    assert len(rc.plot.modes(modal, INPUTS, ax=ax).lines) == 3
    model = rc.fit(modal, rc.Task(INPUTS, PAST[:, 1]))
    assert rc.plot.readout_weights(model).lines[0].get_ydata()[0] == model.weights[1]
    optimum = rc.Optimum(modal, 1.0, np.array([3, np.nan, 1, 2]))
    assert rc.plot.history({"run": optimum}).lines[1].get_ydata().tolist() == [3, 3, 1, 1]
