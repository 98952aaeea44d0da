"""Downloading the split lists and labels that the Action-slot authors publish separately from the frames."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from road_aar.storage.downloads import download_once

HOST = "https://raw.githubusercontent.com"


class Release(NamedTuple):
    """A set of published files at one commit of a GitHub repository, with their checksums."""

    folder: str  # the URL path below HOST
    checksums: dict[str, str]  # the SHA-256 of each file, by name


ACTION_SLOT = Release(
    "HCIS-Lab/Action-slot/297d201b396b7de2b1009936a3ef8cf0b3732f58/datasets",
    {
        "taco_train_data.json": "515bd38b0ec698d4afa3ecf8886bae807cf550d9a9f20ca68ff2b0b9e04e1c4d",
        "taco_train_label.json": "d04c2fbaf2febf5207a4ce0541e177799c77009aa9f9a833186273cb042f8ccb",
        "taco_val_data.json": "c5dfc43dcbe85df93df1645f3f922f957d0eb7955e2a4592bcc8dd8f6d710c94",
        "taco_val_label.json": "b31bdcc4a9ed3adae2fe3622a66df51fd4ecc6e092d5a7a751858a1503eed5b7",
        "taco_test_data.json": "5eeccac3f16e0c758de1b7240f0e018e28b193660ae22ccd9226ca335cdfc18c",
        "nuscenes_boston_labels.txt": "54a14d5f0ec981fac38b3b36966de3ad3c69f72b1e3570f4635c0f30f33b2f84",
        "nuscenes_singapore_labels.txt": "d32a76fbf7ffeac40f93fa7898534b7092726b27212dfdf1b42bde6deea82a16",
    },
)
# The keys are the values of --labels. A release's files replace or add to those of ACTION_SLOT.
TACO_LABEL_RELEASES = {
    "2026": Release(
        "HCIS-Lab/Action-Slot-TPAMI/e705050ca01070649212994cbedb44d3ced77970/datasets",
        {
            "taco_val_label.json": "db7eddac318dfa9fe6401e06000772bac7495e8d2b959c2de9fe6102bfe3825f",
            "taco_test_label.json": "bda0848c1857899d7de3fd2309bdc88c8c549f651a2a64874852df62308ae453",
        },
    )
}


def sha256(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hex."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def is_published(path: Path) -> bool:
    """Return whether the file's name and checksum match those of a file in any known release."""
    return sha256(path) in [each.checksums.get(path.name) for each in (ACTION_SLOT, *TACO_LABEL_RELEASES.values())]


def fetch(release: Release, name: str, root: Path) -> Path:
    """Return the local path of the file `name` of a release, downloading it unless an intact copy is cached.

    It is kept in the user's cache folder, because datasets are often read-only. `root` is the dataset's folder,
    which the error message suggests copying the files into if the download fails.
    """
    checksum, dataset = release.checksums[name], name.partition("_")[0]
    needed = ", ".join(each for each in release.checksums if each.startswith(dataset))
    advice = f"Copy {needed} from that address into {root}, or into a folder that you pass as --splits."
    path = user_cache_path("road-aar") / "splits" / ("" if release is ACTION_SLOT else checksum[:16]) / name
    if path.is_file() and sha256(path) != checksum:
        path.unlink()
    return download_once(f"{HOST}/{release.folder}/{name}", path, advice=advice, sha256=checksum)
