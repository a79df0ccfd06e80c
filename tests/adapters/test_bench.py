import json

import numpy as np
import pytest

import headrace as hr
from headrace.cli.device_step import DeviceStep
from headrace.cli.main import main
from tests.adapters.support import write_packed_weather

pytestmark = pytest.mark.heavy


@pytest.mark.parametrize(("y", "expected"), [([[5, 6]], 2 * 5 + 3 * 6), ([[5]], 2 * 2 + 3 * 3)])
def test_the_step_multiplies_x_by_y_or_by_itself(y, expected):
    source = hr.from_arrays(
        {"x": np.float32([[2, 3]]), "y": np.float32(y), "name": ["the largest"]}
    )
    step = DeviceStep("cpu", source.spec)
    assert step(hr.Loader(source, 1, **step.loader_options()).batch(0, 0)) == expected


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_bench_runs_the_step_on_every_batch(tmp_path, capsys, monkeypatch, dtype):
    write_packed_weather(tmp_path)
    sums, run_step = [], DeviceStep.__call__
    monkeypatch.setattr(DeviceStep, "__call__", lambda *given: sums.append(run_step(*given)))
    flags = ["--device", "cpu", "--batch-size", "4", "--dtype", dtype, "--json"]
    assert main(["bench", "weather", str(tmp_path), *flags]) == 0
    assert json.loads(capsys.readouterr().out)["step"] == "sum(x·y) on cpu"
    _warm_up, *timed = sums
    expected = sum((sample["x"] * sample["y"]).sum() for sample in hr.weather.open(tmp_path))
    assert sum(timed) == pytest.approx(expected, rel=1e-5)


def test_a_missing_device_is_one_clear_message(tmp_path, capsys):
    write_packed_weather(tmp_path)
    assert main(["bench", "weather", str(tmp_path), "--device", "cuda:99"]) == 1
    assert "CUDA device(s)" in capsys.readouterr().err
