"""Galleries that are fed made-up vectors, so that a test decides who looks like whom."""

import numpy as np
import pytest

from fedprompt.core.vectors import unit
from fedprompt.edge_runtime import Embedder, Gallery
from fedprompt.edge_runtime.crops import embedding
from fedprompt.edge_runtime.crops.embedding import version_of
from fedprompt.protocol.tracks import EmbeddedCrop
from tests.support.insides import database_of, identify_embedded


class Site:
    """Each person has a look, and each track is that look with noise."""

    def __init__(self, embedder, path, **options):
        self.embedder = embedder
        self.path = path
        self.rng = np.random.default_rng(0)
        self.looks = unit(self.rng.standard_normal((400, embedder.width)))
        self.restart(**options)

    def restart(self, **options):
        self.gallery = Gallery(self.embedder, self.path, **options)
        database_of(self.gallery).run("PRAGMA synchronous = OFF")

    def crops(self, look, noise=0.3):
        look = self.looks[look] if isinstance(look, int) else look
        vector = unit(look + noise * unit(self.rng.standard_normal(len(look)))).astype(np.float32)
        version = version_of(self.gallery.crop_embedder.matching)
        return [EmbeddedCrop(vector.tobytes(), vector, version)]

    def see(self, look, camera, start, seconds=5, noise=0.3, count=1, **more):
        crops = self.crops(look, noise) * count
        return identify_embedded(self.gallery, crops, camera, start, start + seconds, **more)

    def numbers(self, sightings):
        self.gallery.settle()
        return [self.gallery.person_of(sighting).number for sighting in sightings]


@pytest.fixture(scope="module")
def embedder(bundle):
    return Embedder(bundle, engine="cpu", threads=1)


@pytest.fixture
def new_site(embedder, tmp_path, monkeypatch):
    strangers = unit(np.random.default_rng(1).standard_normal((6, embedder.width)))
    monkeypatch.setattr(embedding, "drawn_strangers", lambda _: strangers)
    return lambda name="gallery", **options: Site(embedder, tmp_path / name, **options)


@pytest.fixture
def site(new_site):
    return new_site()
