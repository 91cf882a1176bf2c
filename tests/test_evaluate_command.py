"""`jaxrc evaluate` on real data."""

import json

import pytest
from statsmodels.datasets import co2

from jaxrc.cli import run


def test_monthly_co2_is_predicted_by_the_surrogate_alone(tmp_path, capsys, monkeypatch):
    path, figure = tmp_path / "co2.csv", tmp_path / "co2.png"
    co2.load_pandas().data.resample("MS").mean().interpolate().to_csv(path)
    monkeypatch.setattr("jaxrc.ipc", lambda *a, **k: pytest.fail("a capacity was measured"))
    small = ["--reservoir", "esn", "--set", "nodes=12", "--set", "input_scaling=0.05"]
    assert run(["evaluate", "--series", str(path), *small, "--json", "--plot", str(figure)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["predicted_nmse"] == result["surrogate_nmse"]
    assert result["nmse"] / 2 < result["predicted_nmse"] < 2 * result["nmse"]
    assert "autocorrelation" in result["prediction_caveat"]
    assert figure.stat().st_size > 1000
