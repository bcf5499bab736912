"""A DETR detector from Hugging Face, as the ONNX file that `edge_runtime run` takes."""

import io
import logging
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from torch import Tensor, nn

from fedprompt.core.architecture import Size
from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.files import atomic_file
from fedprompt.core.images import IMAGENET_MEAN, IMAGENET_STD
from fedprompt.export.graph import OPSET

log = logging.getLogger(__name__)

_TOLERANCE = 1e-2  # of a score, or of the picture's side


class _People(nn.Module):
    """RGB from 0 to 1 in. Out come rows of a relative box (centre and size) and a score."""

    def __init__(self, model: nn.Module, person: int, classes: int, normalises: bool) -> None:
        super().__init__()
        self.model = model
        self.person = person
        self.classes = classes
        mean, std = (IMAGENET_MEAN, IMAGENET_STD) if normalises else ((0.0,) * 3, (1.0,) * 3)
        self.mean = torch.tensor(mean)[:, None, None]
        self.std = torch.tensor(std)[:, None, None]

    def forward(self, images: Tensor) -> Tensor:
        found = self.model(pixel_values=(images - self.mean) / self.std)
        has_no_object_class = found.logits.shape[-1] > self.classes
        scores = found.logits.softmax(-1) if has_no_object_class else found.logits.sigmoid()
        return torch.cat([found.pred_boxes, scores[..., self.person, None]], dim=-1)


def export_detector(source: str, size: Size, out: Path) -> None:
    with atomic_file(out, is_public=True) as stream:
        network = _load(source)
        log.info("Exporting it at %dx%d", *size)
        images = torch.rand(1, 3, *size, generator=torch.manual_seed(0))
        graph = io.BytesIO()
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # of sizes that the trace fixes, as we mean it to
            torch.onnx.export(
                network,
                (torch.zeros_like(images),),
                graph,  # type: ignore[arg-type]
                input_names=["images"],
                output_names=["people"],
                opset_version=OPSET,
                dynamo=False,
            )
            expected = network(images).numpy()
        session = onnxruntime.InferenceSession(graph.getvalue(), providers=["CPUExecutionProvider"])
        found = session.run(None, {"images": images.numpy()})[0]
        # Sorted, since some models order their rows by scores that may be nearly equal.
        if np.abs(np.sort(found, 1) - np.sort(expected, 1)).max() > _TOLERANCE:
            raise FedPromptError(f"The export of {source} differs from it. Choose another --model.")
        stream.write(graph.getbuffer())


def _load(source: str) -> nn.Module:
    log.info("Loading %s", source)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForObjectDetection.from_pretrained(
            source, use_safetensors=True, attn_implementation="eager"
        )
        settings, _ = transformers.ImageProcessingMixin.get_image_processor_dict(source)
    except Exception as error:  # of many kinds
        raise FedPromptError(
            f"Cannot load the detector {source!r}: {first_line(error)}. "
            "Check the name and the network, or give a folder."
        ) from error
    labels = {name.lower(): index for index, name in model.config.id2label.items()}
    if "person" not in labels:
        raise FedPromptError(f"{source} has no class called 'person'. Choose another --model.")
    normalises = settings.get("do_normalize", True)
    return _People(model, labels["person"], model.config.num_labels, normalises).eval()
