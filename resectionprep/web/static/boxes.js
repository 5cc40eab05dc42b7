// The form's boxes, where files and folders are dropped or picked.
import { $, element } from "./common.js";

const limits = JSON.parse($("#upload").dataset.limits);

export const boxes = [...document.querySelectorAll(".drop")];
// By box: its files, the name of their folder if they are DICOM slices, and what is `wrong` with them.
export const chosen = new Map();
export const reading = new Map(); // By box: the promise of a dropped folder that is still being read.
export let choices = 0; // Counts the changes of both, so that copying can tell that it has missed one.

// Say what is wrong with a box's files. `series` are titles to choose from, by their keys.
export function blame(box, message, series) {
  $(".wrong", box).textContent = message;
  if (message) box.scrollIntoView({ block: "nearest" });
  if (series) offer(box, { "": "Choose a series…", ...series });
}

function offer(box, series) {
  const list = $("select", box), titles = Object.entries(series).sort(([a], [b]) => a.localeCompare(b));
  list?.replaceChildren(...titles.map(([value, textContent]) => element("option", { value, textContent })));
  if (list) list.hidden = !titles.length;
}

function changed(box, text) {
  choices++;
  $(".chosen span", box).textContent = text;
  box.classList.toggle("filled", chosen.has(box) || reading.has(box) || "kept" in box.dataset);
}

function choose(box, given, folder, wrong = "") {
  let files = [...given].filter((file) => !file.name.startsWith("."));
  const others = files.filter((file) => !file.name.endsWith(".json"));
  if (others.length === 1 && /\.nii(\.gz)?$/i.test(others[0].name)) [files, folder] = [others, undefined]; // With its sidecar.
  const bytes = files.reduce((sum, file) => sum + file.size, 0);
  if (files.length > 1) folder ??= "DICOM";
  if (bytes >= limits.bytes || files.length > limits.files) {
    wrong = `This is more than 2 GB or ${limits.files.toLocaleString("en")} files. Give the T1-weighted series alone.`;
  }
  if (folder && !files.length) wrong ||= `${folder} is empty.`;
  reading.delete(box);
  delete box.dataset.kept;
  files.length || wrong ? chosen.set(box, { files, folder, wrong }) : chosen.delete(box);
  blame(box, wrong);
  offer(box, {});
  const size = `${Math.max(bytes / 1e6, 0.1).toFixed(1)} MB`;
  changed(box, folder ? `${folder} (${files.length} files, ${size})` : `${files[0]?.name} (${size})`);
}

function readFolder(box, entries, folder) {
  const finish = (files, wrong) => reading.get(box) === read && choose(box, files, folder, wrong);
  const read = Promise.all(entries.map(filesIn))
    .then((files) => finish(files.flat()), () => finish([], `${folder} cannot be read.`));
  reading.set(box, read);
  blame(box, "");
  changed(box, `Reading ${folder}…`);
}

async function filesIn(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader(), files = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const child of batch) files.push(...await filesIn(child));
  }
  return files;
}

for (const box of boxes) {
  changed(box, box.dataset.kept);
  box.onclick = ({ target }) => {
    if ("clear" in target.dataset) choose(box, []);
    else if (!target.closest("input, select")) $(`input.${target.dataset.pick ?? "file"}`, box).click();
  };
  box.onchange = ({ target }) => {
    if (!target.files) return blame(box, "");
    choose(box, target.files, target.files[0]?.webkitRelativePath.split("/")[0] || undefined);
    target.value = "";
  };
  box.ondragover = () => box.classList.add("over");
  box.ondragleave = () => box.classList.remove("over");
  box.ondrop = ({ dataTransfer }) => {
    box.classList.remove("over");
    const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry());
    const folder = entries.find((entry) => entry?.isDirectory);
    if (folder) readFolder(box, entries.filter(Boolean), folder.name);
    else if (dataTransfer.files.length) choose(box, dataTransfer.files);
  };
}
