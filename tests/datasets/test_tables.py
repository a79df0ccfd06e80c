import pytest

from headrace.datasets.tables import read_table


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return read_table(str(tmp_path / "t.csv"), lambda cells: "file" in cells, 1000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_keep_their_line_numbers(tmp_path, encoding):
    text = 'Labels, May\r\n\r\nfile ; label\r\n;\r\n é.png; "a;b"\r\n# a note\r\nb.png;1,5\r\n'
    header, rows = read(tmp_path, text.encode(encoding))
    assert header == ["file", "label"]
    assert rows == [(5, ["é.png", "a;b"]), (7, ["b.png", "1,5"])]


def test_without_a_header(tmp_path):
    assert read(tmp_path, b"a.png  1\nb.png 2") == (
        None,
        [(1, ["a.png", "1"]), (2, ["b.png", "2"])],
    )
