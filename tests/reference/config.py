"""The page of the keys of config files and experiments."""

import re
from functools import cache

from fedprompt.broker.config import AggregatorConfig
from fedprompt.broker.limits import Limits
from fedprompt.cli.help_pages import flag_sections
from fedprompt.edge_runtime.config import DeviceConfig
from fedprompt.edge_runtime.video.config import CameraConfig, CameraFlags
from fedprompt.experiments.config import Experiment, Run, SplitConfig
from fedprompt.methods import METHODS
from fedprompt.methods.averaging import Averaging
from fedprompt.methods.base import TuningSettings
from fedprompt.site.config import SiteConfig
from tests.manual.test_links_and_flags import COMMANDS
from tests.reference.markdown import as_toml, bounds, default_and_meaning, table
from tests.reference.source import field_of

_HEADER = ["key", "type", "default", "meaning"]
_TYPES = {"string": "text", "boolean": "true or false", "object": "table"}
_FORMATS = {"path": "path", "date-time": "time"}
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
# These are written in another form than the field's.
_WRITTEN_AS = {(Experiment, "size"): "text", (AggregatorConfig, "mqtt"): "text, or true"}


def blocks():
    yield "# Config keys"
    yield (
        "Every key of the TOML files. [Configuration](deploying.md#configuration) has examples, "
        "and the rules for paths, secrets and overriding."
    )
    yield from _device()
    yield from _site()
    yield from _aggregator()
    yield from _experiment()
    yield from _methods()


def _device():
    flags = _flags_of("edge_runtime", "run")
    yield "## A device"
    yield (
        "For `edge_runtime run --config`. The table `[set]` holds [tuning settings](#methods).\n"
        'A key whose meaning says "at first" is stored with the gallery, until it is given again.'
    )
    yield table(_HEADER, _rows(DeviceConfig, flags, dash="-"))
    yield "### The cameras' flags"
    yield "These are keys of the device too. `source` takes the place of all cameras' tables."
    yield table(_HEADER, _rows(CameraFlags, flags, dash="-"))
    yield "### A camera"
    yield (
        "In `[cameras.NAME]`. See [sources](cameras.md#sources), and "
        "[zones and lines](counts.md#zones-and-lines), whose points go from `[0, 0]` at the top "
        "left to `[1, 1]` at the bottom right."
    )
    yield table(_HEADER, _rows(CameraConfig, dash="-"))


def _site():
    yield from ("## A site", "For `fedprompt site --config`.")
    rows = _rows(SiteConfig, _flags_of("fedprompt", "site"), dash="-")
    yield table(_HEADER, rows)


def _aggregator():
    yield "## The aggregator"
    yield "For `fedprompt serve --config`. The table `[set]` holds [a method's options](#methods)."
    flags = _flags_of("fedprompt", "serve")
    yield table(_HEADER, _rows(AggregatorConfig, flags, dash="-", checked_by=(Averaging, Limits)))


def _experiment():
    yield "## An experiment"
    yield "For `fedprompt simulate`. See [experiments](experiments.md#experiments)."
    yield table(_HEADER, _rows(Experiment))
    yield from ("### The split", "In `[split]`.", table(_HEADER, _rows(SplitConfig)))
    yield from ("### A run", "In each `[[runs]]`.", table(_HEADER, _rows(Run)))


def _methods():
    yield "## Methods"
    yield (
        "Options belong to the whole fleet: give them to `export` or `serve` with `--set`, or in "
        "a run's `options`. Tuning settings belong to one device: give them to `edge_runtime run` "
        "with `--set`, or in an experiment's `tuning`. A key beside a `preset` overrides it.\n"
        "[FedBPrompt](methods.md#fedbprompt) and [classifying](methods.md#classifying) "
        "give the reasons."
    )
    shared = _rows(TuningSettings)
    yield from ("### Every method", table(["tuning setting", *_HEADER[1:]], shared))
    alike = {}
    for name, method in sorted(METHODS.items()):
        alike.setdefault((method.options_type, method.tuning_type), []).append(name)
    for (options, tuning), names in alike.items():
        yield f"### {', '.join(names)}"
        for title, kind in (("option", options), ("tuning setting", tuning)):
            yield table([title, *_HEADER[1:]], [row for row in _rows(kind) if row not in shared])


def _flags_of(*words):
    """By key, in the order of the command's help."""
    sections = flag_sections(COMMANDS[words], COMMANDS[words].params).values()
    return {own.opts[0][2:].replace("-", "_"): own for params in sections for own in params}


def _rows(kind, flags=None, dash="_", checked_by=()):
    """A key that is a flag has its help. `checked_by` are the records that hold some ranges."""
    rows = []
    order = {key: place for place, key in enumerate(flags or {})}
    for key, field in sorted(kind.model_fields.items(), key=lambda own: order.get(own[0], 0)):
        flag = (flags or {}).get(key)
        text = flag.help.replace(" Repeats.", "") if flag else field_of(kind, key)[1]
        owner = next((part for part in checked_by if key in part.model_fields), kind)
        written = _WRITTEN_AS.get((kind, key)) or _type(_schema(owner)["properties"][key])
        default = field.default if field.default is not None or not flag else flag.default
        default, meaning = default_and_meaning(_default(field, default), text)
        rows.append([f"`{key.replace('_', dash)}`", written, default, meaning])
    rows.sort(key=lambda row: row[2] != "required")
    return rows + [_preset(name, values) for name, values in kind.presets.items()]


def _preset(name, values):
    sets = ", ".join(f"`{key} = {as_toml(value)}`" for key, value in values.items())
    return ["`preset`", f"`default` or `{name}`", "", f"`{name}` stands for {sets}."]


def _default(field, value):
    if field.is_required():
        return "required"
    if field.default_factory or value in (None, "", (), [], {}) or hasattr(value, "model_dump"):
        return ""
    return f"`{as_toml(value)}`"


@cache
def _schema(kind):
    return kind.model_json_schema()


def _type(schema):
    if "anyOf" in schema:
        return ", or ".join(_type(own) for own in schema["anyOf"] if own.get("type") != "null")
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        *others, last = (f"`{choice}`" for choice in choices)
        return f"{', '.join(others)} or {last}" if others else last
    kind = schema.get("type", "object")
    if kind == "array":
        return "list of " + re.sub(r"^\w+", r"\g<0>s", _type(schema["items"]))
    name = _FORMATS.get(schema.get("format")) or _TYPES.get(kind, kind)
    allowed = bounds(*map(schema.get, _BOUNDS))
    return f"{name} ({allowed})" if allowed else name
