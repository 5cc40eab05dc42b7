// The page of one case after another: its progress, its result, and going on to the next.
import { $, REMADE, ROOT, call, complain, element, fill, order } from "./common.js";
import { listenToKeys } from "./keys.js";
import { address, fetchCase, forget, load, prefetch } from "./loader.js";
import { Review } from "./review.js";
import { listenToTables } from "./tables.js";
import { Tools } from "./tools.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer($("#viewer")), tools = new Tools(viewer, arrange), review = new Review($("#review"), onRated);
let key, result = null, state = {}, timer, saving = false, refreshes = 0; // `result` is the one on the page.

const changed = () => Boolean(result && viewer.drawing?.changed);

function arrange() {
  const outdated = changed() || Boolean(result?.outdated), drawing = result && viewer.drawing;
  const early = Boolean(state.early) && !changed() && !saving; // The new numbers, ahead of the files.
  $("#result").hidden = !result;
  $("#tools").disabled = !drawing || saving;
  $("#undo").disabled = !drawing?.undoable || tools.waiting;
  $("#save").disabled = !changed() || tools.waiting;
  $("#rating").disabled = !drawing || changed() || saving || tools.waiting;
  $("#unsaved").hidden = !changed();
  $("#outdated").hidden = !outdated || early;
  $("#downloads").inert = outdated;
  $("#result").classList.toggle("outdated", outdated && !early);
  if (result) tools.arrange();
}

function show(fetched) {
  const sameCase = fetched.key === result?.key;
  result = fetched;
  $("header .name").textContent = result.name;
  for (const [name, html] of Object.entries(result.parts)) fill($(`#${name}`), html);
  if (result.trouble) $("#notes").prepend(element("p", { className: "note fail", textContent: `The scan cannot be shown. ${result.trouble}` }));
  if (result.trouble) $("#notes").filledWith = null;
  viewer.show(result, sameCase);
  review.show(result);
  arrange();
}

// Ask how the case stands, and show what has changed. A mask that is being corrected is not replaced.
async function refresh() {
  const mine = ++refreshes, overtaken = () => mine !== refreshes;
  clearTimeout(timer);
  try {
    const answer = await call("GET", address(key, "state"));
    const fetched = answer.revision && answer.revision !== result?.revision && await fetchCase(key, result);
    if (overtaken()) return;
    const working = changed() || saving || tools.waiting, before = state;
    state = answer;
    $("header .name").textContent = state.name;
    if (fetched && !(working && fetched.volumes.mask !== result.volumes.mask)) show(fetched);
    if (!state.revision && !working) result = viewer.drawing = null;
    const numbers = state.early ?? (before.early && result?.parts); // A job that fails takes its numbers back.
    for (const [name, html] of Object.entries({ ...numbers, ...state.parts })) fill($(`#${name}`), html);
    if (fetched) forget(key);
    arrange();
  } catch (error) {
    if (overtaken()) return;
    if (error.status !== 409) complain(error);
  }
  timer = setTimeout(refresh, state.busy ? 250 : 3000);
}

function onRated(rated) {
  forget(rated);
  if (rated === result?.key) refresh();
}

function link(keys) {
  const at = keys.findIndex((other) => other === key || other.startsWith(`${key}.`));
  $("#position").textContent = at < 0 ? "" : `${at + 1} of ${keys.length}`;
  Object.assign($("#previous"), { hidden: at < 1, href: at < 1 ? `#${key}` : `#${keys[at - 1]}` });
  Object.assign($("#next"), { hidden: at < 0, href: at < 0 ? `#${key}` : keys[at + 1] ? `#${keys[at + 1]}` : ROOT });
  return at < 0 ? [] : keys.slice(at + 1, at + 3);
}

async function open() {
  const wanted = location.hash.slice(1), here = () => key === wanted;
  if (here()) return;
  if ((changed() || tools.waiting) && !confirm("Drop the changes that you have not saved?")) return history.pushState(null, "", `#${key}`);
  if (changed() || viewer.drawing?.undoable) forget(key); // Its mask in memory has been drawn on.
  [key, result, state, viewer.drawing] = [wanted, null, {}, null];
  refreshes++;
  clearTimeout(timer);
  for (const part of ["#status", "#inputs"]) fill($(part), "");
  $("#rating").disabled = $("#tools").disabled = true;
  $("#result").classList.add("loading");
  const ahead = link(order.get()), fetched = await load(key).catch(() => null);
  if (!here()) return;
  $("#result").classList.remove("loading");
  fetched ? show(fetched) : arrange();
  await refresh();
  await prefetch(ahead, here);
  if (result) await call("POST", `${ROOT}mender`);
}

async function save() {
  const { drawing } = viewer, shown = result;
  saving = true;
  arrange();
  try {
    const { mask, merged } = await call("PUT", address(key, "mask"), { frame: shown.frame, mask: shown.mask, ...drawing.changes });
    drawing.markSaved();
    state.early &&= null;
    forget(shown.key);
    Object.assign(shown, { mask: merged ? null : mask, outdated: true, revision: null });
    if (merged) complain(new Error("Someone else has corrected this mask too. It now has both your changes: look at it again."));
    if (shown !== result) return;
    review.show(shown);
    if (merged) viewer.drawing = result = null;
  } finally {
    saving = false;
    arrange();
    await refresh();
  }
}

const post = (path) => call("POST", address(key, path));
const ACTIONS = {
  cancel: () => post("cancel"),
  draw: () => post("draw"),
  start: () => (!state.remade || confirm(REMADE)) && post("start"),
  revert: () => confirm("Go back to the mask from before all corrections? They are kept in the review folder, under earlier.") &&
    call("DELETE", address(key, `corrections?mask=${result.mask}`)),
  swap: () => confirm("Swap the two scans, and process the case again?") && post("swap"),
  delete: () => confirm(`Delete "${state.name}", with the app's copies of its scans, its results, corrections and ratings?`) &&
    call("DELETE", address(key, "")).then(() => location.replace(ROOT)),
};

$("main").onclick = async ({ target: { dataset: { action } } }) => {
  if (action && await ACTIONS[action]()) await refresh();
};
$("#undo").onclick = () => tools.undo();
$("#save").onclick = save;

// The app refuses a download for a mask that it no longer has, but a browser would not say why.
$("#downloads").onclick = async (event) => {
  const { href } = event.target.closest("a") ?? {}, seen = result.mask;
  if (!href) return;
  event.preventDefault();
  await refresh();
  if (result?.mask !== seen || result.outdated) throw new Error("This case was changed in another window. Check it, and download again.");
  element("a", { href: `${href}?revision=${result.revision}`, download: "" }).click();
};

listenToTables($("#tables"), (region) => viewer.drawing && viewer.pickOut(region));
listenToKeys(viewer, async (rating) => {
  if ($("#rating").disabled) return;
  const saved = review.rate(rating);
  if ($("#next").hidden) return;
  $("#rating").disabled = true; // Until the next case is on the screen.
  if (!$("#next").hash) await saved; // After the last case comes the list, which is another page.
  $("#next").click();
});
addEventListener("beforeunload", (event) => {
  if (changed() || review.unsaved) event.preventDefault();
});
addEventListener("hashchange", open);
open();
