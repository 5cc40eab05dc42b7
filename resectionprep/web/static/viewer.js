// The viewer: which slices are shown, of which scan, and where.
import { $, complain, element } from "./common.js";
import { Drawing } from "./drawing.js";
import { fetchVolume } from "./loader.js";
import { Slice } from "./slice.js";
import { Surface } from "./surface.js";

const COLOURS = [
  [78, 161, 255], [92, 214, 120], [191, 120, 255], [64, 224, 224], [200, 140, 100], [150, 190, 220],
  [255, 150, 220], [130, 130, 255], [40, 170, 150], [120, 160, 70], [170, 100, 150],
];
const SELECTED = [255, 224, 0], UNCOLOURED = [0, 2, 41], FLICKER_MS = 600;

export class Viewer {
  #frame = null; // The animation frame that is asked for.
  #region = null; // The place in `regions` of the one that is picked out.
  #place = 0;

  constructor(form) {
    Object.assign(this, { form, fields: form.elements, regions: JSON.parse(form.dataset.regions), panels: [], scan: "postop" });
    form.onsubmit = (event) => event.preventDefault();
    form.addEventListener("input", ({ target }) => {
      if (target.name === "zoom") this.centre = this.at;
      ["scan", "view", "regions"].includes(target.name) ? this.#arrange() : this.redraw();
    });
    $("#stage").addEventListener("wheel", (event) => {
      if (!event.target.panel || !event.deltaY) return;
      event.preventDefault();
      event.ctrlKey ? this.zoomBy(-Math.sign(event.deltaY)) : this.scroll(-Math.sign(event.deltaY), event.target.panel.axis);
    }, { passive: false });
    new ResizeObserver(() => this.redraw()).observe($("#stage"));
    setInterval(() => this.fields.scan.value === "flicker" && this.flip(), FLICKER_MS);
  }

  get zoom() { return Number(this.fields.zoom.value); }
  get gain() { return Number(this.fields.gain.value); }
  get showsMask() { return this.fields.mask.checked; }
  get volumes() { return this.result.volumes; }
  get frame() { return this.result.frame; }

  // By place in `regions`; null if none is shown.
  get colours() {
    const all = this.fields.regions.checked;
    if (!this.volumes.regions || !(all || this.#region)) return null;
    return this.regions.map(({ index }, place) =>
      (place === this.#region ? SELECTED : all && !UNCOLOURED.includes(index) && COLOURS[index % 1000 % COLOURS.length]));
  }

  // A new case opens on its first place. A newer state of the same one stays where it is, and keeps what can be undone.
  show(result, sameCase) {
    const voxels = result.volumes.mask, inPlace = sameCase && JSON.stringify(result.frame) === JSON.stringify(this.result?.frame);
    this.result = result;
    this.form.hidden = !result.frame;
    if (!result.frame) return void (this.drawing = null);
    if (!inPlace || voxels !== this.drawing.voxels) this.drawing = new Drawing(voxels, result.frame.shape, result.frame.spacing);
    $("#scans").disabled = !result.further.includes("preop");
    this.fields.regions.disabled = !result.further.includes("regions");
    const buttons = result.places.map(({ title, doubt }, number) => element("button", {
      textContent: title, className: doubt ? "doubt" : "", onclick: () => this.visit(number),
    }));
    $("#places").replaceChildren("Go to", ...buttons);
    $("#places").hidden = buttons.length < 2 && !result.places[0]?.doubt;
    if (!inPlace) {
      this.#region = null;
      this.visit(0);
    }
    this.#arrange();
  }

  visit(number = this.#place + 1) {
    const { places } = this.result;
    this.#place = number % Math.max(places.length, 1);
    [...$("#places").children].forEach((button, n) => { button.ariaCurrent = String(n === this.#place); });
    this.moveTo(places[this.#place]?.voxel ?? this.frame.shape.map((size) => Math.floor(size / 2)), true);
  }

  moveTo(voxel, centred = false) {
    this.at = voxel.map((at, axis) => Math.max(0, Math.min(this.frame.shape[axis] - 1, at)));
    if (centred) this.centre = this.at;
    this.redraw();
  }

  scroll(slices, axis = this.panels[0].axis ?? 2) {
    this.moveTo(this.at.with(axis, this.at[axis] + slices));
  }

  zoomBy(steps) {
    this.fields.zoom.value = this.zoom + steps / 2;
    this.moveTo(this.at, true);
  }

  // Show the other scan.
  flip() {
    if (!this.drawing || $("#scans").disabled) return;
    this.scan = this.scan === "postop" ? "preop" : "postop";
    if (this.fields.scan.value === "flicker") return this.redraw();
    this.fields.scan.value = this.scan;
    this.#arrange();
  }

  // Go to the region with this FreeSurfer `index`, where it was removed if it was, and colour it. Null picks none.
  async pickOut(index) {
    this.#region = index && this.regions.findIndex((region) => region.index === index);
    if (index && await this.#fetch("regions")) {
      const [nx, ny] = this.frame.shape, all = [];
      for (let n = -1; (n = this.volumes.regions.indexOf(this.#region, n + 1)) >= 0;) all.push(n);
      const gone = all.filter((n) => this.drawing.voxels[n]), own = gone.length ? gone : all, middle = own[own.length >> 1];
      if (own.length) this.moveTo([middle % nx, Math.floor(middle / nx) % ny, Math.floor(middle / nx / ny)], true);
    }
    this.redraw();
  }

  async #fetch(name) {
    if (!this.result.further.includes(name)) return false;
    await fetchVolume(this.result, name).catch(complain);
    this.redraw();
    return name in this.volumes;
  }

  #arrange() {
    if (!this.drawing) return;
    const view = this.fields.view.value, mode = $("#scans").disabled ? "postop" : this.fields.scan.value;
    const axes = view === "all" ? [2, 1, 0] : [Number(view)], scans = mode === "both" ? ["postop", "preop"] : [null];
    this.scan = mode === "preop" ? mode : "postop";
    if (mode !== "postop") this.#fetch("preop");
    if (this.fields.regions.checked || this.#region || view === "3D") this.#fetch("regions");
    const layout = view === "3D" ? view : `${axes.length}x${scans.length}`, wanted = `${layout} ${view}`;
    if (wanted !== this.arranged || view === "3D") { // Otherwise a stroke would lose its canvas.
      this.panels = view === "3D" ? [new Surface(this)] : scans.flatMap((scan) => axes.map((axis) => new Slice(this, axis, scan)));
      $("#stage").replaceChildren(...this.panels.map((panel) => panel.figure));
    }
    [this.arranged, $("#stage").dataset.layout] = [wanted, layout];
    this.redraw();
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (!this.drawing) return;
      for (const panel of this.panels) panel.draw();
      const mm = this.frame.affine.slice(0, 3).map((row) => Math.round(this.at.reduce((sum, at, n) => sum + at * row[n], row[3])));
      const region = this.volumes.regions?.[this.drawing.indexOf(this.at)];
      $("#where").textContent = `${region ? `${this.regions[region].title} ` : ""}(${mm.join(", ")}) mm`;
      $("#stage").dataset.shown = this.result.key;
    });
  }
}
