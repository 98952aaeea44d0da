"""Small datasets in the layouts of nuScenes and OATS."""

import numpy as np
from PIL import Image

NUMBERS = {17: [1, 35, 1], 2: [3], 30: [35], 4: [], 5: [1, 3], 61: [3]}
FOLDS = {"s1": [17, 2], "s2": [30, 4], "s3": [5, 61]}


def write_oats(root):
    rng = np.random.default_rng(0)
    for folder in ("splits", "annotations"):
        (root / folder).mkdir(parents=True)
    for fold, ids in FOLDS.items():
        (root / f"splits/{fold}.txt").write_text("".join(f"{each}\n" for each in ids))
    for number, classes in NUMBERS.items():
        np.save(root / f"annotations/scenario_{number}.npy", np.array(classes))
        frames, masks = (root / f"images/scenario_{number}{end}" for end in ("", "_segmentation_28x28"))
        frames.mkdir(parents=True), masks.mkdir()
        for frame in range(1, 19):
            Image.fromarray(rng.integers(0, 256, (5, 8, 3), np.uint8)).resize((96, 60)).save(
                frames / f"{frame:03d}.jpg"
            )
            Image.new("RGB", (28, 28), (128, 64, 128)).save(masks / f"{frame:03d}.png")
    return root


def name_of(seconds):
    return f"n008-2018-08-01-15-16-36-0400__CAM_FRONT__{1533151600012404 + round(seconds * 1e6)}.jpg"


def write_nuscenes(root, complete=False):
    """Two scenes of 20 s, a minute apart. Unless `complete`, the last Boston line runs over the end of the first."""
    rng = np.random.default_rng(0)
    (root / "samples/CAM_FRONT").mkdir(parents=True)
    for seconds in (*np.arange(0, 20, 0.5), *np.arange(80, 100, 0.5)):
        picture = Image.fromarray(rng.integers(0, 256, (9, 16, 3), np.uint8)).resize((160, 90))
        picture.save(root / "samples/CAM_FRONT" / name_of(seconds))
    lines = {
        "boston": [
            (0.5, "3,c+42 p41"),
            (2, "1,k13 k13"),
            (9, "4,c12"),
            (12, "2,c+42"),
            (11 if complete else 18, "1,c12"),
        ],
        "singapore": [(81, "1,c12"), (85, "2,p41")],
    }
    for city, of_city in lines.items():
        (root / f"nuscenes_{city}_labels.txt").write_text("\n".join(f"{name_of(at)},{rest}" for at, rest in of_city))
    return root
