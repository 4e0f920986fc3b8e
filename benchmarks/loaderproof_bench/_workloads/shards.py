"""`shards`: JPEG images in tar files, as a job streams them from an object store."""

import io
import random
import tarfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from loaderproof_bench._workloads.base import Sample
from loaderproof_bench._workloads.files import FileWorkload
from loaderproof_bench._workloads.synthetic import Jpeg


class Shards(FileWorkload):
    name = "shards"
    description = (
        "tar shards of JPEGs over HTTP, with 30 ms a request and 50 MB/s a connection; shuffled, "
        "cropped and flipped to 224 x 224, 8 a batch"
    )
    batch_size = 8
    period = Jpeg.period
    needs_modules = ("PIL",)
    served = True
    samples_a_second = 256
    fewest_a_file = 8

    def prepare(self) -> None:
        Jpeg(self.folder).prepare()

    def suffix(self, number: int) -> str:
        return ".tar"

    def write(self, path: Path, ids: Iterable[int]) -> None:
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
            for index in ids:
                for kind, data in self.stored(index).items():
                    member = tarfile.TarInfo(f"{index:08}.{kind}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))

    def stored(self, index: int) -> dict[str, Any]:
        return {"cls": b"%d" % index, "jpg": Jpeg(self.folder).path(index).read_bytes()}

    def process(self, stored: Any) -> Sample:
        from PIL import Image

        # Seeded by the image, so that the checksum knows the result.
        chance = random.Random((index := int(stored["cls"])) % self.period)
        with Image.open(io.BytesIO(stored["jpg"])) as image:
            side = chance.uniform(0.5, 1) * image.height
            left, top = (chance.uniform(0, whole - side) for whole in image.size)
            crop = image.resize((224, 224), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
        if chance.random() < 0.5:
            crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        return {"id": index, "image": np.array(crop)}

    def transform(self, sample: Sample) -> Sample:
        return self.process(self.stored(sample["id"]))
