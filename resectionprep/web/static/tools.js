// What a mouse, pen or finger does on a slice: moving, clicks that mend the outline, and brushes.
import { $, call, complain } from "./common.js";
import { address } from "./loader.js";

const HINTS = {
  move: "Click to go there. Scroll for slices.",
  inside: "Click in a part of the cavity that is missing.",
  outside: "Click in a part that is no cavity.",
  paint: "",
  erase: "",
  drop: "Click a piece to remove all that is joined to it.",
};

export class Tools {
  #stroke = null; // The pointer and the panel of a drag, and the `last` voxel that it was on.
  waiting = false; // For a click's outline.

  // `onEdit` is called whenever the mask changes, or `waiting` does.
  constructor(viewer, onEdit) {
    Object.assign(this, { viewer, onEdit, fields: viewer.fields });
    const stage = $("#stage");
    viewer.form.addEventListener("input", ({ target }) => ["tool", "size"].includes(target.name) && this.arrange());
    stage.onpointerdown = (event) => this.#down(event);
    stage.onpointermove = (event) => this.#move(event);
    stage.onpointerup = stage.onpointercancel = ({ pointerId }) => { if (pointerId === this.#stroke?.pointerId) this.#stroke = null; };
    stage.onpointerleave = () => { $("#ring").hidden = true; };
    stage.oncontextmenu = (event) => event.preventDefault();
  }

  get #tool() {
    return $("#tools").disabled ? "move" : this.fields.tool.value;
  }

  arrange() {
    const tool = this.fields.tool.value;
    $("#hint").textContent = this.waiting ? "Mending…" : HINTS[tool];
    $("#brush").hidden = tool !== "paint" && tool !== "erase";
    $("#stage").ariaBusy = String(this.waiting);
    $("output").value = `${this.fields.size.value} mm`;
    const { key, frame } = this.viewer.result;
    if (!frame || !["inside", "outside"].includes(tool) || this.prepared === key) return;
    call("POST", address(this.prepared = key, "mender")).catch(complain);
  }

  undo() {
    this.viewer.drawing.undo();
    this.#edited();
  }

  #edited() {
    this.viewer.redraw();
    this.onEdit();
  }

  async #mend(voxel, inside) {
    const { drawing, result: { key, frame } } = this.viewer, click = { voxel, inside };
    this.waiting = true;
    this.viewer.moveTo(voxel);
    this.onEdit();
    try {
      const sent = { frame, ...drawing.changes, painted: drawing.painted, clicks: [...drawing.clicks, click] };
      const { changed } = await call("POST", address(key, "click"), sent);
      drawing.begin(click);
      for (const index of changed) drawing.put(index, Number(inside));
    } finally {
      this.waiting = false;
      this.#edited();
    }
  }

  #down(event) {
    const { panel } = event.target, here = panel?.under(event), tool = event.button ? "pan" : this.#tool;
    if (!here || this.#stroke || this.waiting) return;
    document.activeElement.blur(); // Or keys would still go to the comment.
    event.target.setPointerCapture(event.pointerId);
    this.#stroke = { pointerId: event.pointerId, panel, tool, last: null };
    if (tool !== "move" && tool !== "pan") this.fields.mask.checked = true;
    if (tool === "inside" || tool === "outside") return this.#mend(here.voxel, tool === "inside");
    if (tool !== "move" && tool !== "pan") this.viewer.drawing.begin();
    if (tool !== "drop") return this.#move(event);
    this.viewer.drawing.drop(here.voxel);
    this.#edited();
  }

  #move(event) {
    const stroke = event.pointerId === this.#stroke?.pointerId && this.#stroke, { viewer, fields } = this;
    const here = viewer.drawing && (stroke.panel ?? event.target.panel)?.under(event), size = `${fields.size.value * here?.perMm}px`;
    $("#ring").hidden = !here || !["paint", "erase"].includes(this.#tool);
    Object.assign($("#ring").style, { left: `${event.clientX}px`, top: `${event.clientY}px`, width: size, height: size });
    if (!stroke) return;
    const { tool, last, panel: { axis } } = stroke;
    if (tool === "pan" && here && last) {
      viewer.centre = viewer.centre.map((at, a) => Math.max(0, Math.min(viewer.frame.shape[a], at + last[a] - here.voxel[a])));
      return viewer.redraw();
    }
    stroke.last = here?.voxel; // So no line joins the places where the pointer left the slice and came back.
    if (here && tool === "move") viewer.moveTo(here.voxel);
    if (!here || (tool !== "paint" && tool !== "erase")) return;
    const from = last?.[axis] === here.voxel[axis] ? last : here.voxel;
    viewer.drawing.sweep(from, here.voxel, fields.size.value / 2, axis, fields.ball.checked, Number(tool === "paint"));
    this.#edited();
  }
}
