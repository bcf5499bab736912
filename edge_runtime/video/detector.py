"""Any ONNX person detector in a layout that we know."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from supervision import box_non_max_suppression

from fedprompt.core.errors import FedPromptError, first_line
from fedprompt.core.images import IMAGENET_MEAN, IMAGENET_STD
from fedprompt.core.machine import usable_cores
from fedprompt.core.tensorfile import Tensors
from fedprompt.edge_runtime.video.boxes import MIN_SCORE, Boxes
from fedprompt.edge_runtime.video.frames import Frame
from fedprompt.edge_runtime.video.layouts import counts_coco_from_one, layout_of, people_of
from fedprompt.engines.onnx_runtime import open_fastest

log = logging.getLogger(__name__)

_USUAL_SIDE, _PADDING = 640, (114, 114, 114)
_SAME_BOX_IOU, _MAX_CANDIDATES = 0.6, 1000
_LAYOUTS = "Export it as YOLO or DETR are usually exported (docs/video.md)."


class Detector:
    def __init__(self, path: Path, threads: int | None = None, person: int | None = None) -> None:
        if not path.is_file():
            raise FedPromptError(
                f"There is no detector at {path}. Make one with `fedprompt export-detector`, "
                "or give --detector or --detections."
            )
        self._path, self._session = path, open_fastest(path, threads or usable_cores())
        first = next(iter(self._session.get_inputs()), None)
        if not first or len(first.shape) != 4 or "float" not in first.type:
            raise FedPromptError(f"{path} does not take float images (1, 3, H, W). {_LAYOUTS}")
        height, width = (side if isinstance(side, int) else _USUAL_SIDE for side in first.shape[2:])
        self._size = height, width
        self._type = np.float16 if "float16" in first.type else np.float32
        outputs = self._run(np.zeros((*self._size, 3), np.float32))
        if not (layout := layout_of(outputs)):
            shapes = {name: output.shape for name, output in outputs.items()}
            raise FedPromptError(f"{path} has outputs of an unknown layout: {shapes}. {_LAYOUTS}")
        self._layout, self._is_normalised = layout, counts_coco_from_one(outputs)
        self._person = int(self._is_normalised) if person is None else person
        try:
            people_of(outputs, layout, self._person, self._size)
        except IndexError as error:
            raise FedPromptError(
                f"{path} has no class {self._person}. Give another --person-class."
            ) from error
        provider = self._session.get_providers()[0].removesuffix("ExecutionProvider")
        log.info("Detecting with %s (%s layout, %dx%d) on %s", path, layout, *self._size, provider)

    def __call__(self, frame: Frame) -> Boxes:
        image, size = Image.fromarray(frame.pixels), self._size[::-1]
        if self._layout in ("yolov8", "yolov5", "end-to-end"):  # trained with their shape kept
            fitted = ImageOps.contain(image, size, Image.Resampling.BILINEAR)
        else:
            fitted = image.resize(size, Image.Resampling.BILINEAR)
        canvas = Image.new("RGB", size, _PADDING)
        canvas.paste(fitted)
        pixels = np.asarray(canvas, np.float32) / 255
        if self._is_normalised:
            pixels = (pixels - np.array(IMAGENET_MEAN)) / np.array(IMAGENET_STD)
        corners, scores = people_of(self._run(pixels), self._layout, self._person, self._size)
        best = np.argsort(-scores)[:_MAX_CANDIDATES]
        best = best[(scores[best] >= MIN_SCORE) & np.isfinite(corners[best]).all(1)]
        rows = np.column_stack([corners[best], scores[best]]).astype(float)
        rows = rows[box_non_max_suppression(rows, _SAME_BOX_IOU)] if len(rows) else rows
        return Boxes(rows[:, :4] * np.tile(np.divide(image.size, fitted.size), 2), rows[:, 4])

    def _run(self, pixels: np.ndarray) -> Tensors:
        first, *others = self._session.get_inputs()
        inputs = {first.name: np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], self._type)}
        for other in others:
            if other.name == "orig_target_sizes":
                inputs[other.name] = np.array([self._size[::-1]], np.int64)
            elif other.name == "pixel_mask":
                sides = zip(other.shape[1:], self._size, strict=True)
                shape = [side if isinstance(side, int) else own for side, own in sides]
                inputs[other.name] = np.ones((1, *shape), np.int64)
        try:
            outputs = self._session.run(None, inputs)
        except Exception as error:  # its errors share no base class
            raise FedPromptError(f"{self._path} failed: {first_line(error)}. {_LAYOUTS}") from error
        return {
            own.name: out for own, out in zip(self._session.get_outputs(), outputs, strict=True)
        }
