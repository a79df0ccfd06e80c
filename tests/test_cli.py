import dataclasses
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import headrace as hr
from headrace.cli.arguments import byte_count, command_parser, parse_with_data
from headrace.cli.main import COMMANDS, main
from headrace.cli.throughput import Throughput
from headrace.weather import generate


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    generate.write_fourcastnet(tmp_path, {2015: 4, 2016: 5, 2017: 3}, shape=(7, 12))
    return tmp_path


@pytest.fixture
def result(capsys):
    def run(*words, status=0):
        assert main([*words, "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def test_bench_counts_delivered_bytes(data, result, capsys):
    found = result("bench", "weather", "train", "--variables", "t2m,0", "--samples", "27")
    assert found["samples"] == 27
    assert found["mb_per_second"] * 1e6 / found["samples_per_second"] == pytest.approx(
        4 * 84 * 4 + 8
    )
    assert found["memcpy_share"] == pytest.approx(
        found["mb_per_second"] / found["memcpy_mb_per_second"]
    )
    assert {"read", "convert"} <= set(found["stages"])
    assert main(["bench", "weather", "train"]) == 0
    assert "memcpy rate" in capsys.readouterr().out


@pytest.mark.parametrize("pattern", ["era5_new_cds.nc", "era5_2t_*.nc"])
def test_bench_runs_real_downloads(conformance_data, result, pattern):
    found = result("bench", "weather", str(conformance_data("weather") / "real" / pattern))
    assert found["samples"] == (23 if "cds" in pattern else 1)


def test_stats_writes_fourcastnets_files(data, result):
    found = result("stats", "weather", "train", "--end", "2016", "--out", "mine")
    values = np.stack([generate.frame(step, 21, (7, 12)) for step in range(9)]).astype(np.float64)
    for name, expected in (
        ("global_means", values.mean((0, 2, 3), keepdims=True)),
        ("global_stds", values.std((0, 2, 3), keepdims=True)),
        ("time_means", values.mean(0, keepdims=True)),
    ):
        np.testing.assert_allclose(np.load(f"mine/{name}.npy"), expected, atol=1e-9, strict=True)
    assert found["channels"][2]["name"] == "t2m"
    assert abs(hr.weather.open("train", stats="mine")[0]["x"]).max() < 6


def test_inspect_prints_the_line_that_opens_the_data(data, result):
    found = result("inspect", "train")
    assert (found["domain"], found["samples"]) == ("weather", 9)
    assert "2015-01-01T00:00:00 to 2017-01-01T12:00:00" in found["summary"]["steps"]
    names = {"hr": hr}
    exec(found["python"], names)
    assert len(names["source"]) == 9


def test_inspect_describes_a_single_recording(tmp_path, result):
    events = np.array([(t, t % 5 + 2, 7, t % 4 == 0) for t in range(100, 200)])
    np.savez(tmp_path / "a.npz", **dict(zip("txyp", events.T, strict=True)))
    found = result("inspect", str(tmp_path / "a.npz"))
    assert found["summary"]["events"] == "100, 25% of them ON"
    assert found["summary"]["pixels"] == "x 2 to 6, y 7 to 7"
    assert found["python"].startswith("events = hr.events.read(")


def test_check_lists_every_damaged_file(tmp_path, result):
    for day in range(4):
        generate.write_era5(tmp_path / f"{day}.nc", [2 * day, 2 * day + 1])
    assert result("inspect", str(tmp_path), "--check")["damaged"] == {}
    os.truncate(tmp_path / "0.nc", 500)
    content = bytearray((tmp_path / "2.nc").read_bytes())
    content[-20] ^= 0xFF
    (tmp_path / "2.nc").write_bytes(content)
    damaged = result("inspect", str(tmp_path), "--check", status=1)["damaged"]
    assert [os.path.basename(path) for path in damaged] == ["0.nc", "2.nc"]


def test_show_saves_a_plot(data, result):
    assert result("show", "weather", "train", "--index=0,-1", "--out", "a.png")["samples"] == [0, 8]
    assert (data / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize("domain", hr._DOMAINS)
def test_each_demo_streams_and_draws(tmp_path, result, monkeypatch, domain):
    monkeypatch.setattr("headrace.cli.demo._STREAMED_BYTES", 1 << 20)
    found = result("demo", domain, "--out", str(tmp_path))
    assert found["samples_per_second"] > 0
    assert (tmp_path / f"{domain}.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_leaves_other_files_alone(tmp_path, capsys):
    (tmp_path / "weather").mkdir()
    (tmp_path / "weather/mine.txt").touch()
    assert main(["demo", "weather", "--out", str(tmp_path)]) == 1
    assert "did not write" in capsys.readouterr().err
    assert os.listdir(tmp_path / "weather") == ["mine.txt"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["bench", "weather", "nowhere"], "no such file"),
        (["bench", "weather", "train", "--variables", "t2"], "Did you mean 't2m'"),
        (["bench", "weather", "train", "--stride", "two"], "stride must be a whole number"),
        (["show", "weather", "train", "--out", "a.txt"], "must end in"),
        (["inspect", "stats/statistics.json"], "No known layout"),
    ],
)
def test_an_expected_error_is_one_message(data, capsys, words, message):
    assert main(words) == 1
    captured = capsys.readouterr()
    assert (captured.out, captured.err.count("\n")) == ("", 1)
    assert message in captured.err


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--variables t@500,3 --levels 850", {"variables": ("t@500", 3), "levels": 850}),
        ("--levels 850,500 --constants lsm", {"levels": (850, 500), "constants": "lsm"}),
        ("--variables 3", {"variables": 3}),
        ("--crop 64,none --roll --no-mmap", {"crop": (64, None), "roll": True, "mmap": False}),
        ("--latitude -30,30 --roll 5", {"latitude": (-30, 30), "roll": 5}),
        ("--start 2016 --every 6h --noise 1e-2", {"start": "2016", "every": "6h", "noise": 0.01}),
        ("--select member=3", {"select": {"member": 3}}),
    ],
)
def test_keywords_of_open_are_flags(flags, options):
    found = parse_with_data(command_parser("bench"), ["weather", "a", "b", *flags.split()])[1]
    assert (found.path, found.options) == (["a", "b"], options)


def test_sizes():
    assert [byte_count(text) for text in ("12", "4G", "1.5MiB")] == [12, 4 * 10**9, 3 << 19]


@pytest.mark.parametrize(
    "words", [[name] for name in COMMANDS] + [["show", d] for d in hr._DOMAINS]
)
def test_help(words, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--help"])
    assert f"headrace {words[0]}" in capsys.readouterr().out


def test_the_top_level_help_loads_no_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "headrace", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in shown.stdout
    assert "numpy" not in shown.stderr


def test_names_stay_text_in_output_errors_and_plots(tmp_path, capsys):
    from PIL import Image

    folder = tmp_path / "new\nline"
    for name in ("a$_$\x1b[31m", "caf\udce9"):
        (folder / name).mkdir(parents=True)
        Image.new("RGB", (32, 32)).save(folder / name / "a.png")
    assert main(["inspect", str(folder)]) == 0
    show = ["show", "images", str(folder), "--dataset", "folder", "--out"]
    assert main([*show, str(folder / "a.svg")]) == 0
    assert main([*show, str(folder / "a.unknown")]) == 1
    out, errors = capsys.readouterr()
    assert r"a$_$\x1b[31m, caf\udce9" in out
    assert r"new\nline" in errors
    assert all(line.isprintable() and line[-3:] != "new" for line in (out + errors).split("\n"))
    assert r"caf\udce9" in (folder / "a.svg").read_text()


def test_dollar_signs_in_any_label_of_a_plot_are_text(tmp_path, monkeypatch):
    from headrace.cli.plots import save_plot

    def draw(source, indices, figure):
        axes = figure.add_subplot(title="$_1_$")
        figure.colorbar(axes.imshow([[0, 1]]), label="$_2_$")
        figure.legend(handles=axes.plot([0], label="$_3_$"))

    monkeypatch.setattr("headrace.weather.tools.plot.draw", draw)
    save_plot("weather", None, [], tmp_path / "a.svg")
    assert all(f"$_{n}_$" in (tmp_path / "a.svg").read_text() for n in (1, 2, 3))


def test_bench_blames_start_up_when_processes_spend_the_run_starting():
    report = hr.Loader(hr.from_arrays({"x": np.ones(4)}), 2, threads=0).report()
    report = dataclasses.replace(report, processes=1)
    run = Throughput(200, 1600, 2.1, 2.0, 1e10, 0, 2.0, report, None)
    assert run.limit().startswith("Start-up limits it: the processes took 2.0 s")
    assert "Start-up" not in dataclasses.replace(run, seconds=60.0).limit()
