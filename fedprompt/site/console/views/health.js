// Whether all is well: the problems, a site's devices, and what learning has gained.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, moment } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { table } from "../parts/controls.js";
import { heading, region } from "../parts/states.js";

const PAUSE_MS = 3000;

const card = (title, ...content) => h("section.card", h("h2", title), content);
const light = (word, isGood) => h("span.light", { class: isGood ? "good" : "bad" }, word);

export async function healthView({ signal }) {
  let isSite = true;

  async function load() {
    const health = await get("health", {}, { accept: 503 });
    const devices = isSite && (await get("devices", {}, { accept: 404 }));
    isSite = Array.isArray(devices); // a lone device has no such route
    return { ...health, devices: isSite ? devices : null };
  }

  const content = region(load, ({ devices, workers, gain }) => [
    devices && card("Devices", devicesOf(devices)),
    !devices && card("Learning", h("p", gainOf(gain))),
    workers && card("Workers", workersOf(workers)),
  ]);
  await content.refresh();
  poll(content.update, { pause: PAUSE_MS, signal });
  return [heading("Health", { note: "Any problem is shown above every page." }), content.element];
}

function devicesOf(devices) {
  if (!devices.length) return h("p.quiet", "No device has joined yet.");
  const notesOf = ({ problem, awaited_erasures: awaited }) =>
    [problem, awaited > 0 && `Has yet to confirm ${count(awaited, "erasure")}.`].filter(Boolean);
  const cells = {
    Device: (device) => device.name,
    Link: ({ connected }) => light(connected ? "online" : "offline", connected),
    "Last heard": ({ last_heard: heard }) => (heard ? moment(heard) : ""),
    Version: (device) => device.version,
    Engine: (device) => device.engine,
    Note: (device) => h("span.bad.wrapped", notesOf(device).join(" ")),
  };
  return table(
    cells,
    devices.toSorted((a, b) => a.connected - b.connected),
  );
}

function workersOf(workers) {
  const cells = {
    Worker: (worker) => worker.name,
    State: ({ state }) => light(state, state === "running"),
    Failures: (worker) => worker.failures,
    Problem: (worker) => h("span.bad.wrapped", worker.problem),
  };
  return table(
    cells,
    workers.toSorted((a, b) => b.failures - a.failures),
  );
}

function gainOf(gain) {
  if (!gain) return "Nothing is measured yet. That takes a fleet, and enough people to tell.";
  const [tuned, untuned, margin] = [gain.tuned, gain.untuned, gain.margin].map((x) => x.toFixed(1));
  return `It scores ${tuned}, against ${untuned} untuned, on people whom it has not learnt from. The difference is good to ± ${margin}.`;
}
