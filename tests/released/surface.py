"""What programs may rely on, as a set of lines. architecture.md says the same in words.

To renew the list of a release that has not gone out: python -m tests.released.surface FOLDER
"""

import dataclasses
import inspect
import sys
import typing
from pathlib import Path

from fedprompt.broker.config import AggregatorConfig
from fedprompt.edge_runtime import CameraEmbedder, Classifier, Device, Embedder, Gallery
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.video.config import CameraConfig
from fedprompt.experiments.config import Experiment, Run, SplitConfig
from fedprompt.methods import METHODS
from fedprompt.protocol.mqtt.topics import SiteTopics, Topics
from fedprompt.site.config import SiteConfig
from tests.manual.test_links_and_flags import COMMANDS
from tests.released.routes import aggregator_routes, device_routes, site_routes

_RUNNER = "engine round load_prompts"
PUBLIC = {
    "Embedder": f"__init__ __call__ width get_features {_RUNNER}",
    "Classifier": f"__init__ __call__ classes probabilities set_prior set_classes {_RUNNER}",
    "CameraEmbedder": "__init__ __call__ save",
    "Device": "__init__ __enter__ wait",
    "Gallery": "__init__ __enter__ search identify settle person_of person links enrol forget "
    "people show crops rename mark_staff merge split",
}
CLASSES = {own.__name__: own for own in (Embedder, Classifier, CameraEmbedder, Device, Gallery)}
_CONFIG_TABLES = {
    "device": DeviceConfig,
    "device [cameras.NAME]": CameraConfig,
    "aggregator": AggregatorConfig,
    "site": SiteConfig,
    "experiment": Experiment,
    "experiment [split]": SplitConfig,
    "experiment [[runs]]": Run,
}


def surface():
    routes = (device_routes, site_routes, aggregator_routes)
    parts = (_flags, _config_keys, _python_names, _topics, *routes)
    return {line for part in parts for line in part()}


def write_surface(release):
    (release / "surface.txt").write_text("\n".join(sorted(surface())) + "\n")


def _flags():
    for words, command in COMMANDS.items():
        yield " ".join(words)
        for own in command.params:
            flags = (flag for flag in (*own.opts, *own.secondary_opts) if flag.startswith("--"))
            yield from (" ".join([*words, flag]) for flag in flags)


def _config_keys():
    for table, kind in _CONFIG_TABLES.items():
        yield from (f"TOML {table} {key}" for key in kind.setting_names())
    for name, method in METHODS.items():
        yield from (f"option of {name}: {key}" for key in method.options_type.setting_names())
        yield from (f"tuning of {name}: {key}" for key in method.tuning_type.setting_names())


def _python_names():
    for name, members in PUBLIC.items():
        for member in members.split():
            function = inspect.getattr_static(CLASSES[name], member)
            yield f"{name}.{member}"
            if not inspect.isfunction(function):
                continue
            for position, own in enumerate([*inspect.signature(function).parameters.values()][1:]):
                place = "by name" if own.kind == own.KEYWORD_ONLY else f"at {position}"
                yield f"{name}.{member} takes {own.name} {place}"
            yield from (f"{name}.{member} gives {field}" for field in _fields(_result(function)))


def _result(function):
    """Its type. Those of the arguments may be imported only for mypy."""
    written = function.__annotations__.get("return")
    return eval(written, inspect.unwrap(function).__globals__) if type(written) is str else written


def _fields(kind):
    if dataclasses.is_dataclass(kind):
        for name, own in typing.get_type_hints(kind).items():
            yield name
            yield from (f"{name}.{inner}" for inner in _fields(own))
    for part in typing.get_args(kind):
        yield from _fields(part)


def _topics():
    topics, site = Topics(), SiteTopics("SITE")
    own = (topic("ID") for topic in (topics.status, topics.update))
    of_a_site = (site.up("ID", "#"), *site.read_by("ID"), *site.written_by_site)
    return (f"MQTT {topic}" for topic in (*own, *topics.read_by("ID"), *of_a_site))


if __name__ == "__main__":
    write_surface(Path(sys.argv[1]))
