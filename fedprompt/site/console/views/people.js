// Everyone in the gallery, a page at a time.

import { address, remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { choice, field, filters, pager } from "../parts/controls.js";
import { personCard } from "../parts/person-card.js";
import { empty, heading, region } from "../parts/states.js";

const PAGE = 48;
const KINDS = [
  ["", "Everyone", {}],
  ["named", "Named", { named: true }],
  ["unnamed", "Unnamed", { named: false }],
  ["staff", "Staff", { staff: true }],
  ["visitors", "Not staff", { staff: false }],
];
const ORDERS = [
  ["", "Last seen"],
  ["name", "Name"],
  ["sightings", "Most sightings"],
];

export async function peopleView({ query }) {
  const list = region(
    () => pageOf(query),
    (page) => listOf(page, turn),
  );
  const [map] = await Promise.all([get("map"), list.refresh()]);

  function change(values) {
    query = values;
    remember(query);
    return list.refresh();
  }

  async function turn(offset) {
    await change({ ...query, offset: offset || null });
    scrollTo(0, 0);
    list.element.querySelector("a")?.focus({ preventScroll: true });
  }

  const cameras = [["", "Any"], ...map.cameras.map(({ name }) => [name, name])];
  const text = h("input", { type: "search", name: "q", value: query.q, maxlength: 200 });
  const fields = [
    field("Name or id", text),
    choice("Show", "kind", KINDS, query.kind),
    choice("Camera", "camera", cameras, query.camera),
    choice("Order", "order", ORDERS, query.order),
  ];
  const enrol = h(
    "a.button.admin",
    { href: address("search", "", { to: "enrol" }) },
    "Enrol from a photo",
  );
  return [heading("People", { actions: enrol }), filters(fields, change), list.element];
}

async function pageOf({ q, kind, camera, order, offset }) {
  offset = Math.max(parseInt(offset) || 0, 0);
  const wanted = { q, camera, order, ...KINDS.find(([value]) => value === kind)?.[2] };
  const { total, people } = await get("directory", { ...wanted, limit: PAGE, offset });
  if (total && offset >= total) return pageOf({ q, kind, camera, order }); // the list has shrunk
  return { total, people, offset, isFiltered: Boolean(q || kind || camera) };
}

function listOf({ total, people, offset, isFiltered }, turn) {
  if (!total && isFiltered) return empty("Nobody fits", "Try fewer filters.");
  if (!total) return empty("Nobody yet", "People appear here once a camera has seen them.");
  const cards = people.map((person) => personCard(person));
  return [
    h("p.quiet", { role: "status" }, count(total, "person", "people")),
    h("div.people", cards),
    pager({ offset, size: PAGE, total }, turn),
  ];
}
