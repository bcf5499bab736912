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
  const list = region(() => listOf(query, turn));
  const [map, doubts] = await Promise.all([
    get("map"),
    get("doubts", { limit: 1 }),
    list.refresh(),
  ]);

  function change(values) {
    query = values;
    remember("people", query);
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
    field("Name or number", text),
    choice("Show", "kind", KINDS, query.kind),
    choice("Camera", "camera", cameras, query.camera),
    choice("Order", "order", ORDERS, query.order),
  ];
  const review = h("a.button.primary", { href: address("review") }, "Review doubtful matches");
  return [
    heading("People", { actions: doubts.length > 0 && review }),
    filters(fields, change),
    list.element,
  ];
}

async function listOf({ q, kind, camera, order, offset }, turn) {
  offset = Math.max(parseInt(offset) || 0, 0);
  const wanted = { q, camera, order, ...KINDS.find(([value]) => value === kind)?.[2] };
  const { total, people } = await get("directory", { ...wanted, limit: PAGE, offset });
  if (!total && (q || kind || camera)) return empty("Nobody fits", "Try fewer filters.");
  if (!total) return empty("Nobody yet", "People appear here once a camera has seen them.");
  if (offset >= total) return listOf({ q, kind, camera, order }, turn); // the list has shrunk
  const cards = people.map((person) => personCard(person));
  return [
    h("p.quiet", { role: "status" }, count(total, "person", "people")),
    h("div.people", cards),
    pager({ offset, size: PAGE, total }, turn),
  ];
}
