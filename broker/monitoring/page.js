// The fleet's status, with what is down first. It is built from the console's parts.

import { bars } from "./console/charts/columns.js";
import { fill, h, svg } from "./console/lib/dom.js";
import { count, duration, moment, number } from "./console/lib/format.js";
import { poll } from "./console/lib/poll.js";
import { showProblems, unanswered } from "./console/parts/banner.js";
import { table } from "./console/parts/controls.js";

const PAUSE_MS = 1500;
const TIMEOUT_MS = 10_000;
const SHOWN_ROWS = 200;
const SHOWN_FEW = 20; // troubles, gains and rounds
const LOW_DISK_BYTES = 1e9;
const LATE_EVENTS_S = 60;
const VERDICTS = {
  passed: "A device has passed the newest prompts.",
  refused: "The fleet has turned the newest prompts down.",
  awaited: "The newest prompts wait for a device's check.",
  unchecked: "No device checks new prompts.",
};

const byId = (id) => document.getElementById(id);
const quiet = (text) => h("p.quiet", text);
const bad = (text) => h("span.bad", text);
const light = (word, kind) => h("span.light", { class: kind }, word);
const fixed = (value, digits) => (value === null ? "" : value.toFixed(digits));
const prompts = (round) => (typeof round === "number" ? `round ${round}` : (round ?? ""));
const isDown = (camera) => !camera.connected && !camera.ended;
const isStalled = (camera) => camera.connected && !camera.fps;

let snapshot = null;

function bytes(size) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(size, 1)) / 3));
  return `${(size / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

/** What has not changed is left alone, so that selected text stays selected. */
function put(id, ...content) {
  const [part, fresh] = [byId(id), fill(byId(id).cloneNode(), content)];
  if (part.isEqualNode(fresh)) return;
  const scrolled = part.querySelector(".table")?.scrollLeft;
  fill(part, [...fresh.childNodes]);
  part.querySelector(".table")?.scrollTo(scrolled, 0);
}

function rest(rows, limit) {
  return rows.length > limit && quiet(`And ${number(rows.length - limit)} more.`);
}

function tableOf(columns, rows, limit = SHOWN_ROWS) {
  return rows.length ? [table(columns, rows.slice(0, limit)), rest(rows, limit)] : quiet("None.");
}

/** An offline device's count as down. */
function camerasOf({ id, health, last_cameras: lastCameras }) {
  const lost = lastCameras.map((name) => ({ name, connected: false, isLost: true }));
  return (health?.cameras ?? lost).map((camera) => ({ ...camera, device: id }));
}

function troublesOf(device) {
  const { online, offline_since: since, health, note } = device;
  const cameras = camerasOf(device);
  if (!online) {
    const along = cameras.length ? `, with ${count(cameras.length, "camera")}` : "";
    return [`Offline${since ? ` since ${moment(since)}` : ""}${along}.`, note].filter(Boolean);
  }
  const names = (test) =>
    cameras
      .filter(test)
      .map(({ name }) => name)
      .join(", ");
  const failed = health?.failed_workers.join(", ");
  const delay = health?.delivery_delay_s;
  const free = health?.free_bytes ?? Infinity;
  const all = [
    names(isDown) && `No video from ${names(isDown)}.`,
    names(isStalled) && `No frames of ${names(isStalled)} are processed.`,
    failed && `Failed workers: ${failed}.`,
    delay >= LATE_EVENTS_S && `Events have waited for ${duration(delay)}.`,
    free < LOW_DISK_BYTES && `Only ${bytes(free)} of its disk is free.`,
    note,
  ];
  return all.filter(Boolean);
}

function urgencyOf(device) {
  const signs = [
    !device.online,
    camerasOf(device).some(isDown),
    troublesOf(device).length > 0,
    device.check?.passed === false,
    device.part === "awaited",
  ];
  return signs.reduce((sum, sign) => 2 * sum + sign, 0);
}

function showTroubles(devices) {
  const troubled = devices.filter((device) => troublesOf(device).length);
  const itemOf = (device) =>
    h("li", h("strong", h("bdi", device.id)), ": ", troublesOf(device).join(" "));
  const list = h("ul", troubled.slice(0, SHOWN_FEW).map(itemOf));
  byId("down").hidden = !troubled.length;
  put("down", h("h2", "Needs attention"), list, rest(troubled, SHOWN_FEW));
  const isWell = !troubled.length && !snapshot.problems.length;
  showLight(isWell ? "Healthy" : "Needs attention", isWell ? "good" : "bad");
}

function showLight(word, kind) {
  Object.assign(byId("light"), { textContent: word, className: `light ${kind}` });
}

function showFigures(devices) {
  const cameras = devices.flatMap(camerasOf).filter((camera) => !camera.ended);
  const outOf = (all, isUp) => {
    const words = `${number(all.filter(isUp).length)} of ${number(all.length)}`;
    return all.every(isUp) ? words : bad(words);
  };
  const figures = {
    "Devices online": outOf(devices, (device) => device.online),
    ...(cameras.length && { "Cameras connected": outOf(cameras, (camera) => camera.connected) }),
    Round: snapshot.round,
    Awaited: devices.filter((device) => device.part === "awaited").length,
    Refusals: snapshot.refusal_count,
  };
  const tileOf = ([name, value]) => h("div.card", h("dt", name), h("dd", value));
  put("figures", Object.entries(figures).map(tileOf));
}

function checkOf({ check, vote }) {
  if (vote === "checking" || vote === "undecided") return vote;
  if (!check) return "";
  return check.passed ? `passed round ${check.round}` : bad(`turned down round ${check.round}`);
}

function galleryOf({ health, serves }) {
  const round = health?.gallery ?? null;
  return round === null || round === serves ? prompts(round) : bad(`still ${prompts(round)}`);
}

function stateOf(camera) {
  if (camera.isLost) return light("device offline", "bad");
  if (camera.ended) return light("ended");
  if (!camera.connected) return light("disconnected", "bad");
  if (isStalled(camera)) return light("no frames", "bad");
  if (camera.slowed) return light("slowed by overload");
  return camera.finds_nobody ? light("motion, but finds nobody") : light("connected", "good");
}

function showDevices(devices) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = devices.filter((device) => device.id.toLowerCase().includes(wanted));
  const isPrivate = devices.some((device) => device.epsilon !== null);
  const deviceCells = {
    Device: (device) => device.id,
    Link: (device) => (device.online ? light("online", "good") : light("offline", "bad")),
    Version: (device) => device.version,
    Engine: (device) => device.engine,
    "This round": (device) => device.part,
    Serves: (device) => prompts(device.serves),
    Gallery: galleryOf,
    "Last check": checkOf,
    ...(isPrivate && { Epsilon: (device) => fixed(device.epsilon, 2) }),
    Sent: (device) => bytes(device.bytes_received),
    "Free disk": ({ health }) =>
      (health?.free_bytes ?? null) === null ? "" : bytes(health.free_bytes),
  };
  const cameraCells = {
    Device: (camera) => camera.device,
    Camera: (camera) => camera.name,
    State: stateOf,
    "Frames a second": (camera) => camera.fps?.toFixed(1),
    Dropped: (camera) => camera.dropped?.toLocaleString(),
  };
  put("devices", tableOf(deviceCells, found));
  put(
    "cameras",
    tableOf(
      cameraCells,
      found.flatMap(camerasOf).sort((a, b) => isDown(b) - isDown(a)),
    ),
  );
}

/** Each device scores on its own people, so there is no mean. The least gain comes first. */
function gainsOf(devices) {
  const rows = devices.filter(({ gain }) => gain).map(({ id, gain }) => ({ id, ...gain }));
  if (!rows.length) return quiet("No device has seen enough people to tell yet.");
  const gainOf = (row) => row.tuned - row.untuned;
  const tenths = (value) => value.toFixed(1);
  const cells = {
    Device: (row) => row.id,
    Untuned: bars(rows, (row) => row.untuned, tenths, 100),
    Tuned: bars(rows, (row) => row.tuned, tenths, 100),
    Gain: (row) => `${gainOf(row) < 0 ? "" : "+"}${tenths(gainOf(row))} ± ${tenths(row.margin)}`,
  };
  return [
    tableOf(
      cells,
      rows.toSorted((a, b) => gainOf(a) - gainOf(b)),
      SHOWN_FEW,
    ),
    quiet(
      "What it serves against its bundle as exported, on the same held-out people, in percent.",
    ),
  ];
}

function lossOf(history) {
  const points = history.filter(({ loss }) => loss !== null);
  if (!points.length) return quiet("No device has reported one yet.");
  const values = points.map(({ loss }) => loss);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const [first, last] = [points[0].round, points.at(-1).round];
  const x = (round) => (last > first ? 60 + (420 * (round - first)) / (last - first) : 270);
  const y = (value) => (most > least ? 160 - (145 * (value - least)) / (most - least) : 90);
  const grid = [...new Set([least, (least + most) / 2, most])].map((value) => [
    svg("line", { x1: 55, x2: 495, y1: y(value), y2: y(value) }),
    svg("text", { x: 48, y: y(value) + 4, "text-anchor": "end" }, value.toFixed(3)),
  ]);
  const ticks = [...new Set([first, last])].map((round) =>
    svg("text", { x: x(round), y: 190, "text-anchor": "middle" }, `round ${round}`),
  );
  const line = svg("polyline", {
    points: points.map((p) => `${x(p.round)},${y(p.loss)}`).join(" "),
  });
  const dotOf = ({ round, loss }) =>
    svg(
      "circle",
      { cx: x(round), cy: y(loss), r: 3 },
      svg("title", `Round ${round}: ${loss.toFixed(3)}`),
    );
  const frame = { viewBox: "0 0 520 200", role: "img", "aria-label": "Loss by round" };
  return svg("svg", frame, grid, ticks, line, points.length <= 60 && points.map(dotOf));
}

function roundNote({ rollback, missed, refused }) {
  if (rollback?.to === "bare") return "rolled back to the bare backbone";
  if (rollback) return `rolled back to round ${rollback.to}`;
  return [missed && `${missed} late`, refused && `${refused} refused`].filter(Boolean).join(", ");
}

function showRounds() {
  const kept = snapshot.kept_rounds.map(([first, last]) =>
    first < last ? `${first} to ${last}` : first,
  );
  const traffic = `${bytes(snapshot.bytes_received)} received, ${bytes(snapshot.bytes_sent)} sent`;
  const notes = [snapshot.doing, VERDICTS[snapshot.verdict], `Kept: ${kept.join(", ")}`, traffic];
  put(
    "doing",
    notes
      .filter(Boolean)
      .map((note) => note.replace(/\.$/, ""))
      .join(" · "),
  );
  const roundCells = {
    Round: (round) => round.round,
    Closed: (round) => moment(round.closed_at),
    Seconds: (round) => fixed(round.seconds, 1),
    Updates: (round) => round.updates,
    Bytes: (round) => bytes(round.bytes),
    Loss: (round) => fixed(round.loss, 3),
    Note: roundNote,
  };
  const refusalCells = {
    Last: (refusal) => moment(refusal.at),
    Device: (refusal) => refusal.device,
    Times: (refusal) => refusal.times,
    Reason: (refusal) => refusal.reason,
  };
  put("rounds", tableOf(roundCells, snapshot.history.toReversed(), SHOWN_FEW));
  put("refusals", tableOf(refusalCells, snapshot.refusals));
  put("loss", lossOf(snapshot.history));
}

async function refresh() {
  try {
    const answer = await fetch("status.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!answer.ok) return showNoAnswer();
    snapshot = await answer.json();
  } catch {
    return showNoAnswer();
  }
  const urgencies = new Map(snapshot.devices.map((device) => [device, urgencyOf(device)]));
  const devices = snapshot.devices.sort((a, b) => urgencies.get(b) - urgencies.get(a));
  document.title = `Round ${snapshot.round} · ${snapshot.fleet} · fedprompt`;
  put("title", `Fleet ${snapshot.fleet}`);
  put("about", `${snapshot.model} · run ${snapshot.run} · aggregation: ${snapshot.aggregation}`);
  showProblems(snapshot.problems);
  showTroubles(devices);
  showFigures(devices);
  showDevices(devices);
  put("gains", gainsOf(devices));
  showRounds();
}

function showNoAnswer() {
  showProblems([unanswered("aggregator", snapshot?.at)]);
  showLight("No answer", "bad");
}

byId("filter").addEventListener("input", () => snapshot && showDevices(snapshot.devices));
poll(refresh, { pause: PAUSE_MS, onOverdue: showNoAnswer });
