// Sending the form for a new case, or for a change to one.
import { blame, boxes, choices, chosen, reading } from "./boxes.js";
import { $, ROOT, call, complain } from "./common.js";

const form = $("#upload"), button = $("#start"), title = button.textContent;
let starting = false, copying = null; // The address of the upload whose files are on their way.

const wrongFiles = (faults) => Object.assign(new Error(), { faults });

function arrange() {
  const own = form.elements.outline.value === "own";
  $("#mask").hidden = !own;
  $("#labels").hidden = form.elements.parcellation.value !== "freesurfer";
  $("#cavities").disabled = own;
}

// Copy the files to the upload at `url` and have them checked, unless the choice of files changes meanwhile.
async function send(url, unchanged) {
  const boxed = [...chosen].filter(([box]) => !box.hidden), wrong = boxed.filter(([, one]) => one.wrong);
  if (wrong.length) throw wrongFiles(Object.fromEntries(wrong.map(([box, one]) => [box.id, one.wrong])));
  const uploads = boxed.flatMap(([box, { files, folder = "" }]) => files.map((file) => ({ role: box.id, file, folder })));
  for (const [count, { role, file, folder }] of uploads.entries()) {
    if (!unchanged()) return null;
    button.textContent = `Copying ${count + 1} of ${uploads.length}…`;
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw wrongFiles({ [role]: `${file.name} was moved or changed. Choose it again.` });
    });
    await call("PUT", `${url}${role}?${new URLSearchParams({ name: file.name, folder })}`, file);
  }
  if (!unchanged()) return null;
  button.textContent = "Checking the files…";
  copying = null; // The app has all that it needs, also if the page is left.
  return call("POST", `${url}start`);
}

// The case's key. If a scan is added before copying is over, that starts afresh, as a change to the case if there is one.
async function startCase() {
  for (let key = null; ;) {
    button.textContent = "Reading the files…";
    while (reading.size) await Promise.all(reading.values());
    const before = choices, unchanged = () => choices === before, fields = new FormData(form);
    for (const box of boxes) if ("kept" in box.dataset) fields.append("keep", box.id);
    if (key) fields.set("case", key);
    const { url } = await call("POST", `${ROOT}uploads`, fields);
    const answer = await send(copying = url, unchanged).catch((error) => error);
    key = answer?.key ?? key;
    if (answer?.key && unchanged()) return key;
    await call("DELETE", url).catch(() => null);
    if (unchanged()) throw answer;
  }
}

function setStarting(on) {
  [starting, copying] = [on, null];
  form.classList.toggle("copying", on);
  for (const part of form.querySelectorAll(".choice, .finish label")) part.inert = on;
  Object.assign(button, { disabled: on, textContent: title });
}

form.onchange = arrange;
form.elements.name.oninput = async ({ target }) => {
  $("#twin").hidden = !($("#list") && (await import("./list.js")).names().includes(target.value.trim().toLowerCase()));
};
form.onsubmit = async (event) => {
  event.preventDefault();
  for (const box of boxes) blame(box, "");
  setStarting(true);
  try {
    location.assign(`${ROOT}review#${await startCase().finally(() => setStarting(false))}`);
  } catch (error) {
    const faults = Object.entries(error.faults ?? {});
    for (const [role, message] of faults.reverse()) blame($(`#${role}`), message, error.series?.[role]);
    if (!faults.length) complain(error);
  }
};
addEventListener("beforeunload", (event) => {
  if (starting) event.preventDefault();
});
addEventListener("pagehide", () => {
  if (copying) fetch(copying, { method: "DELETE", keepalive: true });
});
addEventListener("pageshow", arrange);
