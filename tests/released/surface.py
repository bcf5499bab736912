"""What programs may rely on, as a set of lines. docs/contributing.md says the same in words."""

import inspect

from fedprompt import edge_runtime
from fedprompt.core.mqtt.topics import Topics
from fedprompt.edge_runtime.api.routes import create_api
from tests.manual.test_links_and_flags import COMMANDS

_RUNNER = "engine round load_prompts"
PUBLIC = {
    "Embedder": f"__init__ __call__ width get_features {_RUNNER}",
    "Classifier": f"__init__ __call__ classes probabilities set_prior set_classes {_RUNNER}",
    "CameraEmbedder": "__init__ __call__ save",
    "Device": "__init__ __enter__ wait sharing",
    "Gallery": "__init__ __enter__ search identify enrol forget people threshold",
}


def surface():
    lines = set()
    for words, command in COMMANDS.items():
        flags = (flag for own in command.params for flag in own.opts if flag.startswith("--"))
        lines |= {" ".join([*words, flag]) for flag in flags}
    for name, members in PUBLIC.items():
        for member in members.split():
            found = getattr(getattr(edge_runtime, name), member)
            lines.add(f"{name}.{member}")
            arguments = (
                list(inspect.signature(found).parameters.values()) if callable(found) else []
            )
            for position, own in enumerate(arguments[1:]):
                place = "by name" if own.kind == own.KEYWORD_ONLY else f"at {position}"
                lines.add(f"{name}.{member} takes {own.name} {place}")
    for path, methods in create_api(None, None, None, list).openapi()["paths"].items():
        lines |= {f"{method.upper()} {path}" for method in methods}
    topics = Topics()
    own = (topic("ID") for topic in (topics.status, topics.update, topics.sightings))
    return lines | {f"MQTT {topic}" for topic in (*own, *topics.read_by("ID"))}
