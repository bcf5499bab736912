"""A finished model's prompts: a scale and a shift for the channels of its widest convolutions."""

import numpy as np
import pytest
import torch
from torch import nn

from fedprompt.broker.rounds.aggregation import next_prompts
from fedprompt.broker.storage.store import first_prompts
from fedprompt.data.layouts import read_dataset
from fedprompt.data.synthetic import draw_site
from fedprompt.edge_runtime import Device, Embedder
from fedprompt.edge_runtime.device import tuning_settings
from fedprompt.edge_runtime.inference.tasks import score
from fedprompt.edge_runtime.learning.channel_tuner import ChannelTuner, checked_network
from fedprompt.edge_runtime.learning.neck_tuner import NeckTuner
from fedprompt.export.fixed_model import export_fixed_model
from fedprompt.export.presets import PRESETS
from fedprompt.formats.prompts import LATEST, Prompts
from fedprompt.methods.neck import NeckTuning
from fedprompt.methods.own_part import with_own_part
from tests.support.fake_gpu.install import install_cuda_provider, install_tensorrt
from tests.support.fleet import aggregator
from tests.support.reid_graphs import SIZE, WIDTH, LikeOsnetAndResnet, TinyNet, onnx_model
from tests.support.tiny import noise

IMAGES = noise(3, SIZE)


def exported(folder, net, **settings):
    path = onnx_model(folder / "m.onnx", net, **settings)
    return export_fixed_model(path, folder / "bundle", PRESETS["osnet"])


@pytest.fixture(scope="module")
def prompted(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("prompted"), LikeOsnetAndResnet())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    draw_site(folder := tmp_path_factory.mktemp("site"), people=120)
    return read_dataset(folder)


def tuned_once(bundle, site, settings):
    model, network = Embedder(bundle, engine="cpu"), checked_network(bundle, None)
    tuner = ChannelTuner(model, network, site.train, settings, name="a")
    return tuner.tune(first_prompts(bundle, "0", {}), {})


def test_only_the_widest_convolutions_take_prompts_and_no_gate_does(prompted):
    assert prompted.spec.shapes["prompts"] == (2, 32 + 32)


@pytest.mark.parametrize("engine", ["cpu", "openvino", "cuda", "tensorrt"])
def test_every_engine_swaps_them_and_gives_what_torch_tuned(prompted, engine, monkeypatch):
    if install := {"cuda": install_cuda_provider, "tensorrt": install_tensorrt}.get(engine):
        install(monkeypatch)
    elif engine == "openvino":
        pytest.importorskip("openvino")
    first, model = first_prompts(prompted, "0", {}), Embedder(prompted, engine=engine)
    prompts = np.random.default_rng(0).normal(0, 0.3, (2, 64)).astype(np.float32)
    expected = checked_network(prompted, None)(torch.tensor(IMAGES), torch.tensor(prompts)).numpy()
    assert abs(model.features(IMAGES) - expected).max() > 1e-2
    model.load_prompts(first.followed_by(first.tensors | {"prompts": prompts}))
    np.testing.assert_allclose(model.features(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize("opset", [9, 11, 13, 18])
@pytest.mark.parametrize("axes", [None, {"images": [0]}], ids=["a batch of 1", "any batch"])
def test_torch_runs_the_layers_of_the_usual_models(tmp_path, opset, axes):
    bundle = exported(tmp_path, LikeOsnetAndResnet(), opset_version=opset, dynamic_axes=axes)
    assert checked_network(bundle, None)


def test_torch_runs_a_model_in_half_precision(tmp_path):
    class Halved(TinyNet):
        def forward(self, images):
            return super().forward(images.half()).float()

    path = onnx_model(tmp_path / "m.onnx", Halved().half())
    assert checked_network(export_fixed_model(path, tmp_path / "b", PRESETS["osnet"]), None)


def test_they_find_held_out_people_better_than_the_neck_alone(prompted, site):
    model, first = Embedder(prompted, engine="cpu"), first_prompts(prompted, "0", {})
    alone = NeckTuner(model, site.train, NeckTuning(), name="a").tune(first, {})
    both = tuned_once(prompted, site, NeckTuning(steps=150, learning_rate=0.05))
    without, with_them = (
        score(model.trying(next_prompts(prompted, first, "a", lambda _, t=own: t.update)), site)
        for own in (alone, both)
    )
    assert with_them["mAP"] > without["mAP"] + 2


def test_low_memory_gives_the_same_update(prompted, site):
    usual, lean = (tuned_once(prompted, site, NeckTuning(low_memory=low)) for low in (False, True))
    assert usual.update.tensors["prompts"].any()
    for name, tensor in usual.update.tensors.items():
        np.testing.assert_allclose(lean.update.tensors[name], tensor, atol=1e-4)


def test_on_tracks_half_of_the_prompts_stays_at_the_site_and_the_neck_is_sent_whole(prompted, site):
    overnight = tuning_settings(prompted, {"steps": 5}, tunes=True, from_tracks=True)
    halved = tuned_once(prompted, site, overnight)
    whole = tuned_once(prompted, site, NeckTuning(steps=5)).update.tensors
    np.testing.assert_allclose(halved.update.tensors["prompts"], whole["prompts"] / 2)
    for name in ("centre", "variation"):
        np.testing.assert_array_equal(halved.update.tensors[name], whole[name])
    first = first_prompts(prompted, "0", {})
    shared = next_prompts(prompted, first, "a", lambda _: halved.update)
    served = with_own_part(shared, halved.local_state).tensors
    np.testing.assert_allclose(served["prompts"], whole["prompts"], atol=1e-6)


class WithAnUnknownLayer(TinyNet):
    def forward(self, images):
        return super().forward(images).erf()


class WithAReflectedEdge(TinyNet):
    def forward(self, images):
        return super().forward(nn.functional.pad(images, (1, 0, 1, 0), "reflect"))


@pytest.mark.parametrize(
    ("net", "cause"),
    [(TinyNet, None), (WithAnUnknownLayer, "Erf"), (WithAReflectedEdge, "other outputs")],
)
def test_a_device_tunes_them_only_where_torch_gives_the_models_outputs(
    net, cause, sites, mosquitto, tmp_path, caplog
):
    bundle = exported(tmp_path, net(), opset_version=9)
    place = {"mqtt": mosquitto.url, "id": "a", "state": tmp_path / "a", "data": sites["a"]}
    with (
        aggregator(bundle, tmp_path / "hub", mosquitto.address, rounds=1),
        Device(Embedder(bundle, engine="cpu"), **place, check=False) as device,
    ):
        device.wait()
    learnt = Prompts.load(tmp_path / "hub" / LATEST, bundle).tensors
    assert learnt["variation"].any() and learnt["prompts"].any() == (cause is None)
    assert cause is None or cause in caplog.text


def test_a_device_that_cannot_tune_them_leaves_the_fleets_as_they_are(sites, mosquitto, tmp_path):
    bundle = exported(tmp_path, TinyNet())
    place = {"mqtt": mosquitto.url, "data": sites["a"], "tuning": {"share": 0.5}, "check": False}
    learnt = []
    for number in (1, 2):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fedprompt.edge_runtime.device.is_installed", lambda _, n=number: n == 1)
            with (
                aggregator(bundle, tmp_path / "hub", mosquitto.address, rounds=number),
                Device(
                    Embedder(bundle), id=f"d{number}", state=tmp_path / f"d{number}", **place
                ) as own,
            ):
                own.wait()
        learnt.append(Prompts.load(tmp_path / "hub" / LATEST, bundle))
    assert learnt[1].header.round == 2 and learnt[0].tensors["prompts"].any()
    np.testing.assert_allclose(
        learnt[1].tensors["prompts"], learnt[0].tensors["prompts"], atol=1e-7
    )


def test_a_model_without_convolutions_gets_none(tmp_path):
    net = nn.Sequential(nn.Flatten(), nn.Linear(3 * SIZE[0] * SIZE[1], WIDTH))
    bundle = exported(tmp_path, net)
    assert "prompts" not in bundle.spec.shapes
    assert Embedder(bundle, engine="cpu")(IMAGES).shape == (3, WIDTH)
