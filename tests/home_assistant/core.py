"""Home Assistant's own core and MQTT integration: python -I core.py FOLDER PORT CREDENTIALS.

It runs in a venv of its own. It has no web server, and connects only to that port on loopback.
For each line that it reads, it prints the entities and all that it has complained of, as JSON.
"""

import asyncio
import json
import logging
import sys
from pathlib import Path
from types import MappingProxyType

from homeassistant import bootstrap, config_entries, core, loader
from homeassistant.components.mqtt import const
from homeassistant.helpers import device_registry, entity_registry


class Complaints(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.lines = []

    def emit(self, record):
        if record.name.startswith(("homeassistant.components", "homeassistant.helpers")):
            self.lines.append(self.format(record))


async def started(folder, port, credentials):
    Path(folder, "configuration.yaml").touch()
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    for unneeded in ("http", "file_upload"):
        hass.config.components.add(unneeded)
    await hass.async_start()
    files = {"certificate": "ca.crt", "client_cert": "client.crt", "client_key": "client.key"}
    login = {key: Path(credentials, name).read_text() for key, name in files.items()}
    entry = config_entries.ConfigEntry(
        domain="mqtt",
        title="broker",
        data={"broker": "127.0.0.1", "port": int(port), "protocol": "5", **login},
        options={},
        source="user",
        version=const.CONFIG_ENTRY_VERSION,
        minor_version=const.CONFIG_ENTRY_MINOR_VERSION,
        unique_id=None,
        discovery_keys=MappingProxyType({}),
        subentries_data=None,
    )
    await hass.config_entries.async_add(entry)
    assert entry.state is config_entries.ConfigEntryState.LOADED, entry.reason
    return hass


def entities(hass):
    devices, registry = device_registry.async_get(hass), entity_registry.async_get(hass)
    for state in hass.states.async_all():
        device = devices.async_get(registry.async_get(state.entity_id).device_id)
        yield {
            "id": state.entity_id,
            "name": state.name,
            "state": state.state,
            "last_reset": state.attributes.get("last_reset"),
            "via": device.via_device_id and devices.async_get(device.via_device_id).name,
        }


async def main():
    logging.basicConfig(handlers=[complaints := Complaints(), logging.StreamHandler()])
    hass = await started(*sys.argv[1:])
    while await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps([list(entities(hass)), complaints.lines]), flush=True)
    await hass.async_stop()


if __name__ == "__main__":
    asyncio.run(main())
