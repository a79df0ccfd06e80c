import pytest

from headrace import DataError
from headrace.io.files import File


def test_neighbouring_ranges_are_read_at_once(tmp_path):
    data = bytes(range(100))
    (tmp_path / "a").write_bytes(data)
    spans = [(5, 10), (10, 30), (30, 30), (0, 0), (50, 60), (55, 100)]
    pieces = File(tmp_path / "a").read_ranges(spans)
    assert [piece.tobytes() for piece in pieces] == [data[start:stop] for start, stop in spans]
    assert pieces[0].base is pieces[1].base
    with pytest.raises(DataError, match="cut short"):
        File(tmp_path / "a").read_ranges([(90, 95), (95, 101)])
