"""Files that Pillow, nibabel and laspy write, through `prepare` and out of `overspill.data`."""

import json
from pathlib import Path

import h5py
import laspy
import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

import overspill

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (20, 30, 3), np.uint8)
LABELS = RANDOM.integers(0, 3, (20, 30), np.uint8)
COLOURS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


@pytest.fixture
def prepare(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        words = ["prepare", *line.split(), "--out", "set", "--overwrite", "--json"]
        text = command(*words, "--test-fraction", 0, status=status)
        return text if status else json.loads(text)

    run.folder = tmp_path
    return run


def save(prepare, name, content, **options):
    path = prepare.folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content)
    elif isinstance(content, nibabel.Nifti1Image):
        content.to_filename(path)
    else:
        (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(
            path, **options
        )


def stored(key):
    with h5py.File(next(Path("set").glob("*_train0.h5"))) as file:
        return file[key][:]


def palette(indices, colours=COLOURS):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(colours.tobytes())
    return image


MASKS = {
    "a_mask.png": (palette(LABELS), LABELS),
    "a.png": (LABELS, LABELS),
    "a-seg.png": (LABELS.astype(np.uint16) * 300, LABELS),
    "a_gt.tif": (LABELS.astype(np.uint16), LABELS),
    "a_label.tiff": (palette(LABELS), LABELS),
    "mask_a.png": (COLOURS[LABELS], LABELS),
    "a_L.bmp": (LABELS * 127, LABELS),
    "a_segmentation.png": (LABELS > 0, LABELS > 0),
    "a_mask.gif": ((LABELS > 0).astype(np.uint8) * 255, LABELS > 0),
}


@pytest.mark.parametrize("name", MASKS)
def test_every_kind_of_mask_gives_the_same_labels(prepare, name):
    save(prepare, "images/a.png", PIXELS)
    save(prepare, f"masks/{name}", MASKS[name][0])
    assert prepare("images images --masks masks")["skipped"] == []
    np.testing.assert_array_equal(stored("data")[0], PIXELS)
    np.testing.assert_array_equal(stored("label")[0], MASKS[name][1])


def test_scaled_masks_take_the_nearest_pixel(prepare):
    save(prepare, "images/a.png", PIXELS)
    save(prepare, "images/a_mask.png", LABELS)
    prepare("images images --masks images --size 40")
    expected = Image.fromarray(LABELS).resize((60, 40), Image.Resampling.NEAREST)
    np.testing.assert_array_equal(stored("label")[0], np.asarray(expected)[:, 10:50])


def test_void_and_padding_are_ignored(prepare, command):
    for name, rows in (("a", 20), ("b", 12)):
        save(prepare, f"images/{name}.jpg", PIXELS[:rows])
        save(prepare, f"masks/{name}.png", np.where(LABELS == 2, 255, LABELS).astype("u1")[:rows])
    assert prepare("images images --masks masks")["classes"] == ["0", "1"]
    x, y = overspill.data.open("set")[1]
    assert x.shape == (3, 20, 30)
    np.testing.assert_array_equal(y[:12], np.where(LABELS == 2, -100, LABELS.astype(int))[:12])
    assert (y[12:] == -100).all()
    model = torch.nn.Conv2d(3, 2, 1)
    overspill.export(model, x[None], "model.safetensors")
    command("train", "--model", "model.safetensors", "--data", "set", "--steps", 1, "--out", "run")
    command("inspect", "set", "--preview", "sheet.png")
    assert Image.open("sheet.png").size == (480, 240)
    save(prepare, "raw.png", LABELS)
    command("inspect", "raw.png", "--preview", "mask.png")
    np.testing.assert_array_equal(np.asarray(Image.open("mask.png")).max(2) > 100, LABELS > 0)


def test_each_bad_mask_is_named(prepare):
    for name in ("good", "lone", "other", "train/twin", "val/twin"):
        save(prepare, f"images/{name}.png", PIXELS)
    for name, labels in (
        ("good", LABELS),
        ("other", LABELS[1:]),
        ("twin", LABELS),
        ("stray", LABELS),
    ):
        save(prepare, f"masks/{name}.png", labels)
    outcome = prepare("images images --masks masks")
    reasons = {one["path"][7:-4]: one["reason"] for one in outcome["skipped"]}
    assert sorted(reasons) == ["lone", "other", "train/twin", "val/twin"]
    assert "no mask" in reasons["lone"]
    assert "30 x 19" in reasons["other"]
    assert any("stray.png" in warning for warning in outcome["warnings"])
    assert "lone.png" in prepare("images images --masks masks --strict", 2)
    save(prepare, "names.txt", "sky\nroad\n")
    error = prepare("images images --masks masks --classes-file names.txt", 2)
    assert "good.png: it has the label 2" in error


@pytest.mark.parametrize(
    ("pairs", "skipped"),
    [
        ({"i/p1/2.png": None, "i/p2/1.png": "masks/p2/1.png", None: "masks/p2/2.png"}, 1),
        ({f"i/{name}.png": f"masks/{name}.png" for name in ("a", "a_L", "a_M")}, 0),
        ({f"i/{case}/image.png": f"masks/{case}/mask.png" for case in "ab"}, 0),
        (
            {
                "i/1_test.png": "masks/1_manual1.png",
                None: "masks/1_test_mask.png",
                "i/2.png": "masks/2.png",
            },
            1,
        ),
    ],
)
def test_no_image_takes_a_mask_that_may_be_anothers(prepare, pairs, skipped):
    for number, names in enumerate(pairs.items()):
        for name in filter(None, names):
            save(prepare, name, np.full_like(LABELS, number))
    assert (
        len(prepare("images i --masks masks --classes-file " + names_file(prepare, 3))["skipped"])
        == skipped
    )
    np.testing.assert_array_equal(stored("label"), stored("data")[..., 0])


def names_file(prepare, count):
    save(prepare, "names.txt", "".join(f"c{label}\n" for label in range(count)))
    return "names.txt"


@pytest.mark.parametrize(
    ("values", "names", "labels", "warning"),
    [
        ([0, 7, 50], 60, [0, 7, 50], "only 3"),
        ([1, 2, 3], 3, [0, 1, 2], '1: "c0"'),
        ([0, 200, 201], 3, [0, 1, 2], "smoothed"),
        ([0, 0, 0], 1, [0, 0, 0], "all labels are the same"),
    ],
)
def test_names_go_to_the_right_values(prepare, values, names, labels, warning):
    save(prepare, "images/a.png", PIXELS)
    save(prepare, "masks/a.png", np.array(values, np.uint8)[LABELS])
    line = "images images --masks masks --classes-file " + names_file(prepare, names)
    assert warning in " ".join(prepare(line)["warnings"])
    np.testing.assert_array_equal(stored("label")[0], np.array(labels)[LABELS])
    save(prepare, "masks/a.png", COLOURS[LABELS])
    assert "name a colour" in prepare(line, 2)


@pytest.mark.parametrize(
    "text",
    [
        "128 0 0\tcar\n0 0 0\tvoid\n0 128 0\ttall tree\n",
        "name,r,g,b\ncar,128,0,0\nvoid,0,0,0\ntall tree, 0, 128, 0\n",
        "car,128,0,0,moves\nvoid,0,0,0,\ntall tree,0,128,0,stands\n",
    ],
)
def test_a_classes_file_names_colours(prepare, text):
    save(prepare, "images/a.png", PIXELS)
    save(prepare, "masks/a.png", COLOURS[LABELS])
    save(prepare, "names.txt", text)
    outcome = prepare("images images --masks masks --classes-file names.txt")
    assert outcome["classes"] == ["car", "void", "tall tree"]
    np.testing.assert_array_equal(stored("label")[0], (LABELS + 1) % 3)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.jpg", "RGB", {"format": "BMP"}),
        ("a.bmp", "P", {}),
        ("a.gif", "P", {}),
        ("a.webp", "RGB", {"lossless": True}),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}),
        ("a.tif", "RGBA", {}),
        ("a.tif", "L", {}),
    ],
)
def test_other_formats_decode_as_in_pillow(prepare, name, mode, options):
    image = Image.fromarray(np.dstack([PIXELS, LABELS]) if mode == "RGBA" else PIXELS).convert(mode)
    save(prepare, f"images/cat/{name}", image, **options)
    whole = (prepare.folder / "images/cat" / name).read_bytes()
    (prepare.folder / "images/cat" / f"cut{name}").write_bytes(whole[:40])
    assert len(prepare("images images --full-size")["skipped"]) == 1
    np.testing.assert_array_equal(stored("data")[0], image.convert("RGB"))


VOXELS = RANDOM.integers(0, 100, (6, 5, 4)).astype(np.int16)  # x, y and z.
AFFINE = np.array([[1, 0, 0, -7], [0, 2, 0, 3], [0, 0, 3, 9], [0, 0, 0, 1.0]])


def test_volumes_are_turned_and_scaled(prepare):
    turn = np.array([[2, -1], [0, -1], [1, 1]])
    mask = nibabel.Nifti1Image((VOXELS % 3).astype(np.uint8), AFFINE)
    turned = nibabel.Nifti1Image(2 * VOXELS - 20, AFFINE).as_reoriented(turn)
    turned.header.set_slope_inter(0.5, 10)
    save(prepare, "task/imagesTr/a.nii.gz", nibabel.Nifti1Image(VOXELS, AFFINE))
    save(prepare, "task/imagesTr/b_0000.nii", turned)
    save(prepare, "task/labelsTr/a.nii.gz", mask.as_reoriented(turn))
    save(prepare, "task/labelsTr/b.nii.gz", mask)
    save(prepare, "task/dataset.json", '{"labels": {"0": "air", "1": "liver", "2": "tumour"}}')
    assert prepare("volumes task")["classes"] == ["air", "liver", "tumour"]
    for sample in range(2):
        np.testing.assert_array_equal(stored("data")[sample, ..., 0], VOXELS.T)
        np.testing.assert_array_equal(stored("label")[sample], VOXELS.T % 3)
    assert stored("spacing")[0].tolist() == [3, 2, 1]

    prepare("volumes task --spacing 1")
    x, y = overspill.data.open("set")[1]
    source = torch.from_numpy(VOXELS.T.copy()).float()[None, None]
    scale = torch.nn.functional.interpolate
    torch.testing.assert_close(x, scale(source, (12, 10, 6), mode="trilinear")[0])
    assert torch.equal(y, scale(source % 3, (12, 10, 6), mode="nearest-exact")[0, 0].long())
    slab = overspill.data.open("set").slab(1, 3, 8)
    assert torch.equal(slab[0], x[:, 3:8])
    assert torch.equal(slab[1], y[3:8])

    save(prepare, "task/dataset.json", '{"labels": {"air": 0, "liver": 1}}')
    assert "a.nii.gz: it has the label 2, which dataset.json lacks" in prepare("volumes task", 2)


def test_each_bad_volume_is_named(prepare, command):
    masks = {
        "good": (VOXELS % 2, AFFINE),
        "small": (VOXELS[1:] % 2, AFFINE),
        "moved": (VOXELS % 2, np.eye(4)),
        "soft": (VOXELS / 7, AFFINE),
        "cut": (VOXELS % 2, AFFINE),
    }
    for name, (labels, affine) in masks.items():
        save(
            prepare,
            f"scans/{name}.nii",
            nibabel.Nifti1Image(np.stack([VOXELS, -VOXELS], -1), AFFINE),
        )
        save(prepare, f"masks/{name}_seg.nii", nibabel.Nifti1Image(labels, affine))
    with (prepare.folder / "scans/cut.nii").open("r+") as file:
        file.truncate(400)
    reasons = {
        x["path"][6:-4]: x["reason"] for x in prepare("volumes scans --masks masks")["skipped"]
    }
    for name, phrase in {
        "small": "4 x 5 x 5",
        "moved": "elsewhere",
        "soft": "whole",
        "cut": "cut short",
    }.items():
        assert phrase in reasons[name]
    np.testing.assert_array_equal(stored("data")[0, ..., 1], -VOXELS.T)
    facts = json.loads(command("inspect", "scans/good.nii", "--preview", "slice.png", "--json"))
    assert facts["shape"] == [4, 5, 6, 2]
    assert Image.open("slice.png").size == (6, 5)
    save(prepare, "scans/good.nii.gz", nibabel.Nifti1Image(VOXELS, AFFINE))
    assert "namesake" in command("inspect", "scans/good.nii.gz", status=2)


@pytest.mark.parametrize(("name", "point_format"), [("a.laz", 3), ("a.laz", 7), ("a.las", 6)])
def test_las_and_laz_with_extra_bytes(command, tmp_path, name, point_format):
    header = laspy.LasHeader(point_format=point_format, version="1.4")
    header.add_extra_dims(
        [laspy.ExtraBytesParams("normal", "3f4"), laspy.ExtraBytesParams("tree", "i2")]
    )
    cloud = laspy.LasData(header)
    cloud.x = cloud.y = cloud.z = np.arange(4.0)
    cloud.classification, cloud.tree = np.array([2, 2, 2, 6]), np.array([-1, 300, 300, 300])
    cloud.write(tmp_path / name)
    facts = json.loads(command("inspect", tmp_path / name, "--json"))
    assert (facts["max"], facts["label_counts"]) == ([3, 3, 3], {"2": 3, "6": 1})
    facts = json.loads(command("inspect", tmp_path / name, "--label-column", "tree", "--json"))
    assert facts["label_counts"] == {"-1": 1, "300": 3}


def test_semantic_kitti_and_tiny_imagenet(prepare):
    for sequence in ("00", "08"):
        save(prepare, f"kitti/{sequence}/calib.txt", "P0: 1 0 0 0\n")
        for folder, name, values in (
            ("velodyne", "0.bin", RANDOM.random((150, 4), np.float32) * 0.9),
            ("labels", "0.label", (np.resize([10, 40], 150) | 7 << 16).astype("u4")),
        ):
            (prepare.folder / "kitti" / sequence / folder).mkdir()
            values.tofile(prepare.folder / "kitti" / sequence / folder / name)
    outcome = prepare("scenes kitti --points 64")
    assert (outcome["classes"], outcome["skipped"]) == (["10", "40"], [])
    assert outcome["samples"]["test"] == 1
    for name in ("train/n1/images/a", "train/n2/images/a", "val/images/v0", "test/images/t0"):
        save(prepare, f"tiny/{name}.JPEG", PIXELS)
    save(prepare, "tiny/val/val_annotations.txt", "v0.JPEG\tn2\t0\t0\t1\t1\n")
    assert len(prepare("images tiny")["skipped"]) == 1
    assert [int(y) for _, y in overspill.data.open("set", "test")] == [1]


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_what_one_process_does(tmp_path, start):
    clouds = RANDOM.random((30, 8, 3), np.float32)
    with h5py.File(tmp_path / "train.h5", "w") as file:
        file.create_dataset("data", data=clouds, compression="gzip")
        file["label"] = np.arange(30) % 4
    samples = overspill.data.open(tmp_path)
    assert (samples.classes, int(samples[-1][1])) == (["0", "1", "2", "3"], 1)
    loader = torch.utils.data.DataLoader(samples, 4, num_workers=2, multiprocessing_context=start)
    np.testing.assert_array_equal(torch.cat([x for x, _ in loader]), clouds)
    with pytest.raises(ValueError, match="only one split"):
        overspill.data.open(tmp_path, "test")
