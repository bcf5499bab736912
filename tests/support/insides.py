"""The insides of a `Gallery`, for tests that set up or look at what no user can."""

from contextlib import suppress
from functools import partial

from fedprompt.core.workers import Supervisor
from fedprompt.edge_runtime.site_link import LocalLink
from fedprompt.edge_runtime.video.pipeline import Pipeline
from fedprompt.protocol.tracks import TrackUpdate, new_key


def service_of(gallery):
    """The one in this process, once it has caught up with the file."""
    gallery.service.now()
    return gallery._access._own


def database_of(gallery):
    return service_of(gallery)._database


def index_of(gallery):
    return gallery.crop_embedder.in_step(lambda: service_of(gallery)._index())


def with_crops(gallery, crops):
    """The fields of a `TrackUpdate`, for crops that are already embedded."""
    embedding = gallery.crop_embedder.embedding(crops)
    return {"embedding": embedding, "crops": tuple(crop.jpeg for crop in crops)}


def identify_embedded(gallery, crops, camera, start, end, beside=(), **more):
    key, beside = new_key(), tuple(other.key for other in beside)
    fields = {"key": key, "camera": camera, "start": start, "end": end, "beside": beside, **more}
    return gallery.crop_embedder.in_step(
        lambda: gallery.service.identify(TrackUpdate(**fields, **with_crops(gallery, crops)))
    )


def update(gallery, sighting, *, end=None, crops=None):
    """Tell of a track's later end, or its better crops."""
    for seen in database_of(gallery).sightings([sighting.key]).values():
        fields = {"key": seen.key, "camera": seen.camera, "start": seen.start}
        index_of(gallery)
        better = with_crops(gallery, crops) if crops else {}
        gallery.service.update([TrackUpdate(**fields, end=end or seen.end, **better)])


class WaitingLink(LocalLink):
    """A scripted stream is far quicker than a real one, so this waits for answers even then."""

    def set_waiting(self, waits):
        super().set_waiting(True)


def pipeline_of(cameras, detector, gallery, sinks, supervisor=None, link=WaitingLink):
    return Pipeline(cameras, detector, partial(link, gallery), sinks, supervisor or Supervisor())


def contents_of(files):
    """Those of all the files. A running gallery's journal may go between listing and reading."""
    contents = []
    for file in files:
        with suppress(FileNotFoundError):
            contents += [file.read_bytes()] if file.is_file() else []
    return b"".join(contents)
