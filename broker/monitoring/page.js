// Devices choose their own names and notes, so text only ever enters the page as text nodes.

const REFRESH_MS = 2000;
const SHOWN_DEVICES = 200;
const SHOWN_CAMERAS = 200;
const SHOWN_ROUNDS = 20;
const LOW_DISK_BYTES = 1e9;
const LATE_EVENTS_S = 60;
const SVG = "http://www.w3.org/2000/svg";

let snapshot = null;
const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);
const quiet = (text) => html("p", { class: "quiet" }, text);
const bad = (text) => html("span", { class: "bad" }, text);

const time = (seconds) => new Date(seconds * 1000).toLocaleString();
const fixed = (value, digits) => (value === null ? "" : value.toFixed(digits));

function bytes(count) {
  const step = Math.min(4, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${(count / 1000 ** step).toFixed(step ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

function table(id, headings, rows, limit = Infinity) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, cell)));
  const whole = html(
    "table",
    {},
    html("thead", {}, row("th", headings)),
    html("tbody", {}, ...rows.slice(0, limit).map((cells) => row("td", cells))),
  );
  const shown = html("div", {}, rows.length ? whole : quiet("None."));
  if (rows.length > limit) shown.append(quiet(`And ${rows.length - limit} more.`));
  // Left alone if unchanged, so that selected text stays selected.
  if (!byId(id).firstChild?.isEqualNode(shown)) byId(id).replaceChildren(shown);
}

function chart(key, digits) {
  const points = snapshot.history.filter((round) => round[key] !== null);
  if (!points.length) return byId(key).replaceChildren(quiet("No device has reported one yet."));
  const values = points.map((point) => point[key]);
  const margin = 0.1 * (Math.max(...values) - Math.min(...values)) || 1;
  const low = Math.min(...values) - margin;
  const high = Math.max(...values) + margin;
  const first = points[0].round;
  const last = points.at(-1).round;
  const x = (round) => (last > first ? 60 + (430 * (round - first)) / (last - first) : 275);
  const y = (value) => 170 - (160 * (value - low)) / (high - low);
  const picture = svg("svg", { viewBox: "0 0 520 200", role: "img", "aria-label": `${key} by round` });
  for (const value of new Set([low + margin, (low + high) / 2, high - margin])) {
    picture.append(
      svg("line", { x1: 55, x2: 495, y1: y(value), y2: y(value) }),
      svg("text", { x: 48, y: y(value) + 4, "text-anchor": "end" }, value.toFixed(digits)),
    );
  }
  for (const round of new Set([first, last])) {
    picture.append(svg("text", { x: x(round), y: 192, "text-anchor": "middle" }, `round ${round}`));
  }
  picture.append(svg("polyline", { points: points.map((p) => `${x(p.round)},${y(p[key])}`).join(" ") }));
  for (const point of points.length <= 60 ? points : []) {
    const label = svg("title", {}, `Round ${point.round}: ${point[key].toFixed(digits)}`);
    picture.append(svg("circle", { cx: x(point.round), cy: y(point[key]), r: 3 }, label));
  }
  byId(key).replaceChildren(picture);
}

function checkOf({ check }) {
  if (!check) return "";
  const found = `round ${check.round}${check.score === null ? "" : `, ${fixed(check.score, 1)}`}`;
  return check.passed ? `passed ${found}` : bad(`turned down ${found}`);
}

const prompts = (round) => (typeof round === "number" ? `round ${round}` : (round ?? ""));
const camerasOf = (device) => device.health?.cameras ?? [];
const isDown = (camera) => !camera.connected && !camera.ended;

function galleryOf({ health, serves }) {
  const round = health?.gallery ?? null;
  return round === null || round === serves ? prompts(round) : bad(`still ${prompts(round)}`);
}

function diskOf({ health }) {
  const free = health?.free_bytes ?? null;
  if (free === null) return "";
  return free < LOW_DISK_BYTES ? bad(bytes(free)) : bytes(free);
}

function noteOf({ health, note }) {
  const failed = health?.failed_workers ?? [];
  const delay = health?.delivery_delay_s ?? 0;
  const lines = [
    failed.length && `Failed workers: ${failed.join(", ")}.`,
    delay >= LATE_EVENTS_S && `Events have waited for ${Math.round(delay / 60)} min.`,
    note,
  ];
  return lines.filter(Boolean).join("\n");
}

function urgency(device) {
  const hasTrouble = noteOf(device) || device.check?.passed === false || camerasOf(device).some(isDown);
  return (hasTrouble ? 4 : 0) + (device.online ? 0 : 2) + (device.part === "awaited" ? 1 : 0);
}

function showDevices() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = snapshot.devices.filter((device) => device.id.toLowerCase().includes(wanted));
  const rows = found
    .sort((a, b) => urgency(b) - urgency(a))
    .map((device) => [
      device.id,
      device.online ? "online" : bad("offline"),
      device.part,
      prompts(device.serves),
      galleryOf(device),
      checkOf(device),
      fixed(device.epsilon, 2),
      bytes(device.bytes_received),
      diskOf(device),
      bad(noteOf(device)),
    ]);
  const headings = ["Device", "Link", "This round", "Serves", "Gallery", "Last check", "Epsilon", "Sent", "Free disk", "Note"];
  table("devices", headings, rows, SHOWN_DEVICES);
  showCameras(found);
}

function stateOf(camera) {
  if (camera.ended) return "ended";
  if (camera.connected && camera.finds_nobody) return "motion, but finds nobody";
  return camera.connected ? "connected" : bad("disconnected");
}

function showCameras(devices) {
  const rows = devices
    .flatMap((device) => camerasOf(device).map((camera) => ({ ...camera, device: device.id })))
    .sort((a, b) => isDown(b) - isDown(a))
    .map((camera) => [
      camera.device,
      camera.name,
      stateOf(camera),
      camera.connected && !camera.fps ? bad("0.0") : fixed(camera.fps, 1),
      camera.dropped.toLocaleString(),
    ]);
  table("cameras", ["Device", "Camera", "State", "Frames a second", "Dropped"], rows, SHOWN_CAMERAS);
}

function roundNote({ rollback, missed, refused }) {
  if (rollback) return `rolled back to ${rollback.to === "bare" ? "the bare backbone" : `round ${rollback.to}`}`;
  return [missed && `${missed} late`, refused && `${refused} refused`].filter(Boolean).join(", ");
}

function show() {
  const { devices } = snapshot;
  const cameras = devices.flatMap(camerasOf).filter((camera) => !camera.ended);
  const working = `${cameras.filter((camera) => camera.connected).length} of ${cameras.length}`;
  document.title = `Round ${snapshot.round} · ${snapshot.fleet} · fedprompt`;
  byId("title").textContent = `Fleet ${snapshot.fleet}`;
  byId("about").textContent =
    `${snapshot.model} · run ${snapshot.run} · aggregation: ${snapshot.aggregation}` +
    ` · rounds kept: ${snapshot.kept_rounds.map(([a, b]) => (a < b ? `${a} to ${b}` : a)).join(", ")}`;
  byId("doing").textContent = snapshot.doing;
  const figures = {
    Round: snapshot.round,
    Online: `${devices.filter((device) => device.online).length} of ${devices.length}`,
    Awaited: devices.filter((device) => device.part === "awaited").length,
    Refusals: snapshot.refusal_count,
    ...(cameras.length && { Cameras: cameras.some(isDown) ? bad(working) : working }),
    Received: bytes(snapshot.bytes_received),
    Sent: bytes(snapshot.bytes_sent),
  };
  byId("figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
  chart("loss", 3);
  chart("score", 1);
  showDevices();
  const refusals = snapshot.refusals.map((r) => [time(r.at), r.device ?? "", r.times, r.reason]);
  table("refusals", ["Last", "Device", "Times", "Reason"], refusals);
  const rounds = [...snapshot.history].reverse().map((r) => [
    r.round, time(r.closed_at), fixed(r.seconds, 1), r.updates, bytes(r.bytes),
    fixed(r.loss, 3), fixed(r.score, 1), roundNote(r),
  ]);
  table("rounds", ["Round", "Closed", "Seconds", "Updates", "Bytes", "Loss", "Score", "Note"], rounds, SHOWN_ROUNDS);
}

async function refresh() {
  let problems;
  try {
    const answer = await fetch("status.json", { signal: AbortSignal.timeout(5 * REFRESH_MS) });
    snapshot = await answer.json();
    problems = snapshot.problems;
  } catch {
    problems = [`The aggregator does not answer.${snapshot ? ` This is from ${time(snapshot.at)}.` : ""}`];
  }
  byId("problems").textContent = problems.join("\n");
  byId("problems").hidden = !problems.length;
  setTimeout(refresh, REFRESH_MS);
  if (snapshot) show();
}

byId("filter").addEventListener("input", () => snapshot && showDevices());
refresh();
