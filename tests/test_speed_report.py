"""The tables and chart that the benchmarks write. Nothing here is timed."""

import pytest
from matplotlib.image import imread

from benchmarks import chart, report, results
from benchmarks.results import Comparison, Cost, Role

MEASURED = [
    Comparison("Grids", "slow peer", 1200, 100, target=10),
    Comparison("Grids", "memcpy", 1200, 4000, target=0.5, role=Role.LIMIT),
    Comparison("Grids", "fast peer", 1200, 1000),
    Comparison("Grids", "fast peer", 3000, 1500, cores=2),
    Cost("Start", 2.5, "s", most=2, measure="Cold"),
    Cost("Start", 0.25, "s", measure="Warm"),
]


def test_a_row_leads_with_the_fastest_peer_and_marks_every_miss(tmp_path):
    results.save(tmp_path / "results.json", MEASURED)
    assert report.tables(results.load(tmp_path / "results.json")).splitlines() == [
        "| Workload | Cores | headrace | Beside the fastest peer | Beside the limit | Beside others |",  # noqa: E501
        "| --- | --- | --- | --- | --- | --- |",
        "| Grids | 1 | 1,200 samples/s | 1.2× fast peer (goal 1.5×, **missed**) "
        "| 0.3× memcpy (goal 0.5×, **missed**) | 12× slow peer (goal 10×) |",
        "| Grids | 2 | 3,000 samples/s | 2× fast peer |  |  |",
        "",
        "| Workload | Cold | Warm |",
        "| --- | --- | --- |",
        "| Start | 2.5 s (goal 2, **missed**) | 0.25 s |",
    ]


def test_a_row_has_one_rate():
    with pytest.raises(ValueError, match="'Grids' has several rates"):
        results.rows([*MEASURED, Comparison("Grids", "another peer", 1300, 100)])


def test_the_chart_shows_a_faster_peer_in_its_own_colour(tmp_path):
    def has_orange(rows):
        chart.draw([rows], tmp_path / "chart.png")
        red, _, blue = imread(tmp_path / "chart.png").T[:3]
        return (red - blue > 0.5).any()

    ahead = results.rows(MEASURED) * 5
    assert has_orange([*ahead, *results.rows([Comparison("Rows", "fast peer", 700, 1000)])])
    assert not has_orange(ahead)


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_the_manual_shows_what_was_measured(page):
    text = page.read_text()
    assert "<!-- table: " in text
    assert report.filled(text) == text


def test_the_manual_has_every_table_and_no_goal():
    text = report.PAGES[-1].read_text()
    assert all(f"<!-- table: {name} -->" in text for name in [*report.SHOWN, "slower"])
    assert "goal" not in text.lower()
