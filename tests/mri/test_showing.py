import numpy as np
from matplotlib.figure import Figure

import headrace as hr
from headrace.cli.main import main
from headrace.mri import generate
from headrace.mri.tools import detect, plot
from tests.mri.phantoms import write_pair


def test_the_demo_has_every_tissue_and_can_be_drawn(tmp_path):
    source = generate.demo(tmp_path)
    assert set(source[0]["mask"].flat) == set(range(5))
    figure = Figure()
    plot.draw(source, [0, 2], figure)
    assert [len(panel.images) for panel in figure.axes] == [2] * 6
    assert figure.axes[0].patches


def test_a_patch_with_no_labels_can_be_drawn(tmp_path):
    path = generate.write_nifti(tmp_path / "a.nii", generate.knee((16, 16, 8)).echoes[0])
    figure = Figure()
    plot.draw(hr.mri.open(path, patch=(8, 8, 1), layout="XYZC"), [0], figure)
    assert [len(panel.images) for panel in figure.axes] == [1] * 3


def test_recognise(tmp_path):
    values = generate.knee((8, 8, 4)).echoes[0]
    (tmp_path / "notes.txt").write_text("Nothing here.")
    assert detect.recognise(str(tmp_path)) is None
    assert detect.recognise(str(tmp_path / "notes.txt")) is None
    generate.write_skm(tmp_path / "skm", [(8, 8, 4), (8, 8, 6)], split="val")
    assert detect.recognise(str(tmp_path / "skm")) == {"split": "val", "shape": (6, 8, 8)}
    assert detect.recognise(str(generate.write_nifti(tmp_path / "n" / "a.nii.gz", values))) == {}
    assert detect.recognise(str(tmp_path / "n")) == {}
    assert detect.recognise(str(generate.write_dicom(tmp_path / "d", values))) == {}


def test_inspect_fits_a_line_to_mixed_scans_and_show_augments_them(tmp_path, capsys):
    write_pair(tmp_path, "a")
    write_pair(tmp_path, "b", affine=np.diag([1, 2, 1, 1.0]))
    assert not main(["inspect", str(tmp_path)])
    text = capsys.readouterr().out
    assert "1 of (2.5, 0.75, 1.25)" in text
    assert "1 of IS LR PA" in text
    assert "0, 1, 2, 3" in text
    assert "orientation='RAS', spacing='median', shape=(17, 19, 15))" in text
    flags = ["--patch", "8", "--augment", "nnunet", "--clip", "-5,500", "--normalize", "3,100"]
    assert not main(["show", "mri", str(tmp_path), *flags, "--out", str(tmp_path / "a.png")])
    assert (tmp_path / "a.png").stat().st_size
