"""The archives of samples. One is only ever added, and SHA256SUMS shows that none has changed or gone."""

import hashlib
import tempfile
import zipfile
from pathlib import Path

FOLDER = Path(__file__).with_name("samples")


def recorded(folder=FOLDER):
    """Each archive's name, and the hash that it had when it was added."""
    sums = folder / "SHA256SUMS"
    return dict(line.split()[::-1] for line in sums.read_text().splitlines()) if sums.exists() else {}


def add(make, folder=FOLDER):
    """`make` fills the folder that it is given."""
    path = folder / f"{len(recorded(folder)) + 1:04}.zip"
    with tempfile.TemporaryDirectory() as name:
        make(Path(name))
        folder.mkdir(exist_ok=True)
        with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
            for file in sorted(Path(name).rglob("*")):
                archive.write(file, file.relative_to(name))
    with (folder / "SHA256SUMS").open("a") as sums:
        sums.write(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n")
    return path


def unpack(name, target):
    with zipfile.ZipFile(FOLDER / name) as archive:
        archive.extractall(target)
    return target
