"""The detectors that are fetched from their publishers, once, and kept."""

from fedprompt.engines.published import File, Published, fetch, is_fetched

__all__ = ["DEFAULT", "FASTESTDET", "File", "Published", "fetch", "is_fetched"]

# Open Model Zoo 2020.2 lists the same two hashes. A commit outlasts its download servers.
DEFAULT = Published(
    folder_url="https://raw.githubusercontent.com/OpenVisualCloud/Smart-City-Sample/"
    "b047eb26777849d5c8575b7e6d1250d1c1545486/analytics/object/models/person_detection_2020R2/"
    "1/FP32/",
    files=(
        File(
            "person-detection-retail-0013.xml",
            358_360,
            "97c32b9b4c2e4cda309c8e21d582db1b5818b4c9d7f30039e8869360cf0f0869",
        ),
        File(
            "person-detection-retail-0013.bin",
            2_891_364,
            "6f09cb7061328942f9d5e9fc81631a4234be66a26daa50cd672d4077ee82ad44",
        ),
    ),
    called="the default detector",
    flag="--detector",
)
FASTESTDET = Published(
    folder_url="https://raw.githubusercontent.com/dog-qiuqiu/FastestDet/"
    "50473cd155cb088aa4a99e64ff6a4b3c24fa07e1/example/onnx-runtime/",
    files=(
        File(
            "FastestDet.onnx",
            998_169,
            "31cb14c017fce347cb4c846ec62fdf00d76bb3beecdf4be21e7116ac67feb880",
        ),
    ),
    called="the default detector",
    flag="--detector",
)
