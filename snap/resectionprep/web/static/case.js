// One case: its progress, then its result, its corrections and its review.
import { $, call, complain, confirmDeletion, fill } from "./common.js";
import { Viewer } from "./viewer.js";

let state, viewer, timer, shown = 0; // `shown` is the revision of the result on the page.

function arrange() {
  const changed = Boolean(viewer?.drawing?.changed), outdated = changed || state.draft;
  $("#tools").disabled = state.busy || !viewer?.drawing || shown !== state.revision;
  $("#undo").disabled = $("#save").disabled = !changed;
  $("#outdated").hidden = !outdated;
  $("#downloads").inert = outdated;
  $("#result").classList.toggle("outdated", outdated);
}

async function showResult() {
  const result = await call("GET", "result");
  $("#result").hidden = false;
  for (const [name, html] of Object.entries(result.parts)) $(`#${name}`).innerHTML = html;
  $("#saved").textContent = result.rated;
  viewer ??= new Viewer($("#viewer"), arrange);
  viewer.region = null;
  await viewer.load(result).catch(complain);
  shown = result.revision;
}

async function refresh() {
  clearTimeout(timer);
  state = await call("GET", "state");
  fill($("#status"), state.html);
  if (state.revision !== shown) await showResult();
  arrange();
  clearTimeout(timer);
  if (state.busy) timer = setTimeout(refresh, 500);
}

const ACTIONS = {
  cancel: () => call("POST", "cancel"),
  start: () => call("POST", "start"),
  discard: () => confirm("Discard this correction?") && call("DELETE", `draft?revision=${shown}`),
  revert: () => confirm("Delete all your corrections of this mask?") && call("DELETE", `corrections?revision=${shown}`),
  delete: () => confirmDeletion($("header .name").textContent) && call("DELETE", "./").then(() => location.replace("../../")),
};

function sort(heading) {
  const table = heading.closest("table"), column = heading.cellIndex, was = heading.ariaSort;
  const down = was ? was === "ascending" : column > 0;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = down ? "descending" : "ascending";
  const order = (a, b) => (column ? a.dataset.value - b.dataset.value : a.textContent.localeCompare(b.textContent));
  const rows = [...table.tBodies[0].rows].sort((a, b) => (down ? -1 : 1) * order(a.cells[column], b.cells[column]));
  table.tBodies[0].append(...rows);
}

function select(row) {
  const region = row.classList.contains("selected") ? null : Number(row.dataset.region);
  for (const other of document.querySelectorAll("[data-region]")) {
    other.classList.toggle("selected", Number(other.dataset.region) === region);
  }
  if (viewer.drawing) viewer.show(region);
}

$("main").onclick = async ({ target }) => {
  const { action } = target.dataset, heading = target.closest(".regions th"), row = target.closest("[data-region]");
  if (heading) sort(heading);
  if (row) select(row);
  if (action && await ACTIONS[action]()) await refresh();
};

$("#undo").onclick = () => viewer.undo();
$("#save").onclick = async () => {
  $("#tools").disabled = true;
  try {
    await call("PUT", `mask?revision=${shown}`, viewer.drawing.voxels);
  } catch (error) {
    arrange();
    throw error;
  }
  viewer.drawing.strokes = [];
  await refresh();
};

// Saved as it is typed, each request after the one before.
let reviews = Promise.resolve(), unsavedReviews = 0;
$("#review").oninput = () => {
  $("#saved").textContent = "saving…";
  const mine = ++unsavedReviews;
  reviews = reviews.then(async () => {
    if (mine !== unsavedReviews) return;
    await call("PUT", "review", new FormData($("#review")));
    if (mine === unsavedReviews) [$("#saved").textContent, unsavedReviews] = ["saved", 0];
  }).catch(complain);
};

addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "z" && event.target.tagName !== "TEXTAREA") $("#undo").click();
});
addEventListener("beforeunload", (event) => {
  if (viewer?.drawing?.changed || unsavedReviews) event.preventDefault();
});
refresh();
