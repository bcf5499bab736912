"""A small SSD with random weights, as OpenVINO itself writes and runs it."""

import numpy as np

from fedprompt.engines.openvino import import_openvino

HEIGHT = 64
WIDTH = 96

_PRIORS = {"width": [14.0, 30.0], "height": [50.0, 60.0], "variance": [0.1, 0.1, 0.2, 0.2]}


def ssd_detector(
    path, classes=2, background=0, in_halves=False, size=(HEIGHT, WIDTH), has_one_head=False
):
    """It has most kinds of layer that Intel's have, and two heads, or one with cells of 16."""
    openvino = import_openvino()
    ops = openvino.opset1
    rng = np.random.default_rng(0)

    def weights(*shape):
        return rng.normal(0, 0.2, shape).astype(np.float32)

    def convolved(features, channels, stride=1):
        kernels = weights(channels, features.shape[1], 3, 3)
        features = ops.convolution(features, kernels, [stride] * 2, [1, 1], [1, 1], [1, 1])
        return ops.add(features, weights(1, channels, 1, 1))

    def flat(features):
        return ops.reshape(ops.transpose(features, [0, 2, 3, 1]), [0, -1], special_zero=True)

    def priors(features):
        sides = (
            ops.strided_slice(ops.shape_of(own), [2], [4], [1], [0], [0])
            for own in (features, image)
        )
        settings = _PRIORS | {"offset": 0.5, "clip": False}
        return ops.unsqueeze(ops.prior_box_clustered(*sides, settings), [0])

    image = ops.parameter([1, 3, *size], np.float32)
    fine = ops.prelu(convolved(ops.multiply(image, np.float32(1 / 64)), 4, 2), np.float32([0.1]))
    kernels = weights(4, 1, 1, 3, 3)
    fine = ops.group_convolution(fine, kernels, [2, 2], [0, 0], [0, 0], [1, 1], "SAME_UPPER")
    pool = [4, 4] if has_one_head else [3, 3]
    fine = ops.max_pool(ops.elu(fine, 1.0), pool, [0, 0], [0, 0], pool, "ceil")
    coarse = ops.avg_pool(ops.clamp(fine, 0, 1), [2, 2], [0, 0], [0, 0], [2, 2], False)
    heads = [fine] if has_one_head else [fine, ops.relu(coarse)]
    offsets = ops.concat([flat(convolved(head, 2 * 4)) for head in heads], 1)
    logits = ops.concat([flat(convolved(head, 2 * classes)) for head in heads], 1)
    scores = ops.softmax(ops.reshape(logits, [1, -1, classes], False), 2)
    rows = openvino.opset8.detection_output(
        offsets,
        ops.reshape(scores, [1, -1], False),
        ops.concat([priors(head) for head in heads], 2),
        {
            "background_label_id": background,
            "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
            "keep_top_k": [400],
            "nms_threshold": 0.45,
            "normalized": True,
        },
    )
    openvino.save_model(openvino.Model([rows], [image]), path, compress_to_fp16=in_halves)
    return path


def found_by_openvino(path, pixels):
    """Rows of an image's number, a class, a score and corners, from BGR at the input's size."""
    model = import_openvino().Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return model(pixels.transpose(2, 0, 1)[None].astype(np.float32))[0][0, 0]
