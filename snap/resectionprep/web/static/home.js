// The form for a new case, and the list of earlier ones.
import { $, call, complain, confirmDeletion, fill } from "./common.js";

const form = $("form"), limits = JSON.parse(form.dataset.limits), boxes = [...document.querySelectorAll(".drop")];
const chosen = new Map(); // By box: its files, and the name of their folder if they are DICOM slices.

function blame(box, message) {
  $(".wrong", box).textContent = message;
  if (message) box.scrollIntoView({ block: "nearest" });
}

function choose(box, given, folder) {
  const files = [...given].filter((file) => !file.name.startsWith("."));
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (files.length > 1) folder ??= "DICOM";
  chosen.delete(box);
  if (bytes >= limits.bytes || files.length > limits.files) {
    blame(box, `This is more than 2 GB or ${limits.files.toLocaleString("en")} files. Give the T1-weighted series alone.`);
  } else {
    blame(box, folder && !files.length ? `${folder} is empty.` : "");
    if (files.length) chosen.set(box, { files, folder });
  }
  const size = `${Math.max(bytes / 1e6, 0.1).toFixed(1)} MB`;
  $(".chosen span", box).textContent = folder ? `${folder} (${files.length} files, ${size})` : `${files[0]?.name} (${size})`;
  arrange();
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader(), files = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const child of batch) files.push(...await filesIn(child));
  }
  return files;
}

function arrange() {
  const own = form.elements.outline.value === "own";
  $("#mask").hidden = !own;
  $("#labels").hidden = form.elements.parcellation.value !== "freesurfer";
  $("#cavities").disabled = own;
  for (const box of boxes) box.classList.toggle("filled", chosen.has(box));
}

for (const box of boxes) {
  box.onclick = ({ target }) => {
    if ("clear" in target.dataset) choose(box, []);
    else if (target.tagName !== "INPUT") $(`input.${target.dataset.pick ?? "file"}`, box).click();
  };
  box.onchange = ({ target }) => {
    choose(box, target.files, target.files[0]?.webkitRelativePath.split("/")[0] || undefined);
    target.value = "";
  };
  box.ondragover = () => box.classList.add("over");
  box.ondragleave = () => box.classList.remove("over");
  box.ondrop = async ({ dataTransfer }) => {
    box.classList.remove("over");
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry());
    const folder = entries.find((entry) => entry?.isDirectory);
    choose(box, folder ? (await Promise.all(entries.map(filesIn))).flat() : dataTransfer.files, folder?.name);
  };
}

async function send(url, button) {
  const uploads = [...chosen].filter(([box]) => !box.hidden)
    .flatMap(([box, { files, folder = "" }]) => files.map((file) => ({ role: box.id, file, folder })));
  for (const [count, { role, file, folder }] of uploads.entries()) {
    button.textContent = `Copying ${count + 1} of ${uploads.length}…`;
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw Object.assign(new Error(`${file.name} was moved or changed. Choose it again.`), { role });
    });
    await call("PUT", `${url}files/${role}?${new URLSearchParams({ name: file.name, folder })}`, file);
  }
  button.textContent = "Checking the files…";
  await call("POST", `${url}start`);
}

form.onchange = arrange;
form.onsubmit = async (event) => {
  event.preventDefault();
  const button = $("#start");
  let url;
  for (const box of boxes) blame(box, "");
  button.disabled = true;
  try {
    ({ url } = await call("POST", "cases", new FormData(form)));
    await send(url, button);
    location.assign(url);
  } catch (error) {
    if (url) await call("DELETE", url);
    error.role ? blame($(`#${error.role}`), error.message) : complain(error);
  } finally {
    Object.assign(button, { disabled: false, textContent: "Start" });
  }
};

let timer;
async function list() {
  const { html, busy } = await call("GET", "cases");
  fill($("#cases"), html);
  clearTimeout(timer);
  if (busy) timer = setTimeout(list, 2000);
}

$("#cases").onclick = async ({ target }) => {
  const link = "delete" in target.dataset && $("a", target.parentElement);
  if (link && confirmDeletion($("b", link).textContent)) await call("DELETE", link.href).finally(list);
};
addEventListener("pageshow", () => { arrange(); list(); });
