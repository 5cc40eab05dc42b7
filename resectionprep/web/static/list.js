// The list of cases, with its search, order and filters.
import { $, REMADE, ROOT, call, complain, element, order } from "./common.js";

const form = $(".finders"), byName = new Intl.Collator(undefined, { numeric: true }).compare;
const RATED = ["good", "minor errors", "rejected"];
const MARKS = ["unchecked", "QC failed", "no cavity", "QC warning", "estimated", "corrected", ...RATED, "to update", "failed", "damaged"];
const rated = (row) => row.marks.some((mark) => RATED.includes(mark));
const ORDERS = {
  doubt: (a, b) => rated(a) - rated(b) || b.doubt - a.doubt,
  name: () => 0,
  volume: (a, b) => (a.volume ?? 0) - (b.volume ?? 0),
  created: (a, b) => b.created - a.created,
};
const drawn = new Map(); // By key: a row's element, and what it was made from.
const saved = JSON.parse(sessionStorage.getItem("finders") ?? "{}");
let rows = [], only = saved.only ?? null, timer;

const pill = (mark) => element("span", { className: `pill ${mark.replaceAll(" ", "-")}`, textContent: mark });

function draw(row) {
  if (drawn.get(row.key)?.from === JSON.stringify(row)) return drawn.get(row.key).link;
  const link = $("#row").content.firstElementChild.cloneNode(true);
  const several = rows.some((other) => other !== row && other.label === row.label);
  link.href = `${ROOT}review#${row.key}`;
  if (row.session) $("img", link).src = `${ROOT}cases/${row.key}/thumbnail?${row.volume}`;
  $("b", link).textContent = row.name + (several ? `, ses-${row.session}` : "");
  $(".text", link).textContent = row.text;
  $(".marks", link).append(...row.marks.map(pill));
  drawn.set(row.key, { link, from: JSON.stringify(row) });
  return link;
}

function filter(mark) {
  const count = rows.filter((row) => row.marks.includes(mark)).length;
  const button = element("button", { type: "button", textContent: `${mark} ${count}`, ariaPressed: String(mark === only) });
  button.onclick = () => { only = mark === only ? null : mark; show(); };
  return count || mark === only ? [button] : [];
}

function show() {
  const words = form.elements.search.value.toLowerCase().split(/\s+/), sorting = ORDERS[form.elements.order.value];
  const found = (row) => words.every((word) => `${row.name} ${row.label} ${row.session} ${row.text} ${row.marks}`.toLowerCase().includes(word));
  const shown = rows.filter((row) => found(row) && (!only || row.marks.includes(only))).sort((a, b) => sorting(a, b) || byName(a.name, b.name));
  const withResults = rows.filter((row) => row.session), left = withResults.filter((row) => !rated(row)).length;
  const keys = shown.filter((row) => row.session).map((row) => row.key), links = shown.map(draw);
  const behind = rows.filter((row) => row.marks.includes("to update"));
  if (links.length !== $("#cases").children.length || links.some((link, n) => link !== $("#cases").children[n])) $("#cases").replaceChildren(...links);
  $("#marks").replaceChildren(...MARKS.flatMap(filter));
  $("#left").textContent = withResults.length ? `${left} of ${withResults.length} left to check` : "";
  $("#none").hidden = rows.length > 0;
  form.hidden = rows.length < 2;
  Object.assign($("#begin"), { hidden: !keys.length, href: `${ROOT}review#${keys[0]}` });
  Object.assign($("#update"), { hidden: !behind.length, textContent: `Update the reports of ${behind.length}`, behind });
  order.set(keys);
  sessionStorage.setItem("finders", JSON.stringify({ only, order: form.elements.order.value }));
}

async function refresh() {
  const answer = await call("GET", `${ROOT}cases`).catch((error) => ({ rows, trouble: error.message }));
  if (answer.trouble) complain(new Error(answer.trouble));
  if (JSON.stringify(answer.rows) !== JSON.stringify(rows) || !rows.length) {
    rows = answer.rows;
    show();
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, answer.busy ? 2000 : 5000);
}

export const names = () => rows.map((row) => row.name.toLowerCase());

form.elements.order.value = saved.order ?? "doubt";
form.oninput = show;
form.onsubmit = (event) => event.preventDefault();
$("#update").onclick = async ({ target: { behind } }) => {
  if (behind.some((row) => row.remade) && !confirm(REMADE)) return;
  for (const { key } of behind) await call("POST", `${ROOT}cases/${key}/start`);
  await refresh();
};
addEventListener("pageshow", refresh);
