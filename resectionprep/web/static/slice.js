// One slice of the viewer, with the mask's outline, its letters and a slider. The patient's left is on the left.
import { element } from "./common.js";

const PLANES = [
  { name: "Sagittal", axes: [1, 2], letters: ["P", "A"] },
  { name: "Coronal", axes: [0, 2], letters: ["L", "R"] },
  { name: "Axial", axes: [0, 1], letters: ["L", "R"] },
];
export const SCAN_NAMES = { postop: "post-op", preop: "pre-op" };

// A canvas with as many pixels as it takes on the screen. Its context works in CSS pixels.
export function cleared(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, context = canvas.getContext("2d");
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  context.scale(devicePixelRatio, devicePixelRatio);
  return { context, width, height };
}

export function picture(width, height, pixels) {
  const canvas = new OffscreenCanvas(width, height);
  canvas.getContext("2d").putImageData(new ImageData(pixels, width, height), 0, 0);
  return canvas;
}

export class Slice {
  // It lies across `axis`. `scan` is fixed, or null to follow the viewer.
  constructor(viewer, axis, scan) {
    const { name, axes, letters } = PLANES[axis];
    Object.assign(this, { viewer, axis, axes, name, scan, canvas: element("canvas", { panel: this }) });
    this.caption = element("figcaption");
    this.slider = element("input", { type: "range", ariaLabel: `${name} slice` });
    this.slider.oninput = () => viewer.moveTo(viewer.at.with(axis, Number(this.slider.value)));
    this.figure = element("figure");
    this.figure.append(this.canvas, this.caption, ...letters.map((textContent) => element("b", { textContent })), this.slider);
  }

  // The pixels that a voxel takes, and where the slice's top left corner lies, across and down.
  get #layout() {
    const { frame: { shape, spacing }, zoom, centre } = this.viewer, room = [this.canvas.clientWidth, this.canvas.clientHeight];
    const perMm = zoom * Math.min(...this.axes.map((axis, n) => room[n] / (shape[axis] * spacing[axis])));
    const step = this.axes.map((axis) => perMm * spacing[axis]);
    const corner = this.axes.map((axis, n) => {
      const spare = room[n] - step[n] * shape[axis], middle = n ? shape[axis] - centre[axis] - 0.5 : centre[axis] + 0.5;
      return spare >= 0 ? spare / 2 : Math.max(spare, Math.min(0, room[n] / 2 - step[n] * middle));
    });
    return { step, corner, perMm };
  }

  // The voxel under a pointer, and the pixels to a millimetre; null off the slice.
  under({ clientX, clientY }) {
    const { step, corner, perMm } = this.#layout, { left, top, right, bottom } = this.canvas.getBoundingClientRect();
    if (clientX < left || clientX >= right || clientY < top || clientY >= bottom) return null;
    const [across, up] = this.axes, down = Math.floor((clientY - top - corner[1]) / step[1]);
    const voxel = this.viewer.at.with(across, Math.floor((clientX - left - corner[0]) / step[0]))
      .with(up, this.viewer.frame.shape[up] - 1 - down);
    return this.viewer.drawing.indexOf(voxel) < 0 ? null : { voxel, perMm };
  }

  draw() {
    const { viewer, axis, axes: [across, up] } = this, { frame, at, volumes, gain } = viewer, scan = this.scan ?? viewer.scan;
    const strides = [1, frame.shape[0], frame.shape[0] * frame.shape[1]], [columns, rows] = [frame.shape[across], frame.shape[up]];
    const indexOf = (column, row) => at[axis] * strides[axis] + column * strides[across] + (rows - 1 - row) * strides[up];
    const grey = volumes[scan], mask = viewer.showsMask && viewer.drawing.voxels, colours = scan === "postop" && viewer.colours;
    const inMask = (column, row) => column >= 0 && row >= 0 && column < columns && row < rows && mask[indexOf(column, row)];
    const { context, width, height } = cleared(this.canvas), { step: [sx, sy], corner: [left, top] } = this.#layout;
    const pixels = new Uint8ClampedArray(4 * columns * rows), outline = new Path2D();
    for (let row = 0, n = 0; row < rows; row++) for (let column = 0; column < columns; column++, n += 4) {
      const index = indexOf(column, row), value = Math.min(255, gain * (grey?.[index] ?? 0));
      const colour = colours && colours[volumes.regions[index]];
      for (let channel = 0; channel < 3; channel++) pixels[n + channel] = colour ? 0.55 * value + 0.45 * colour[channel] : value;
      pixels[n + 3] = 255;
      if (!mask?.[index]) continue;
      pixels[n] += 45;
      const x = left + column * sx, y = top + row * sy;
      if (!inMask(column - 1, row)) outline.rect(x, y, 0, sy);
      if (!inMask(column + 1, row)) outline.rect(x + sx, y, 0, sy);
      if (!inMask(column, row - 1)) outline.rect(x, y, sx, 0);
      if (!inMask(column, row + 1)) outline.rect(x, y + sy, sx, 0);
    }
    context.drawImage(picture(columns, rows, pixels), left, top, columns * sx, rows * sy);
    Object.assign(context, { strokeStyle: "#ff453a", lineWidth: 1.3 }).stroke(outline);

    const place = (voxel) => [left + (voxel[across] + 0.5) * sx, top + (rows - voxel[up] - 0.5) * sy], [x, y] = place(at);
    const ticks = [[x, 0, 1, 14], [x, height - 14, 1, 14], [0, y, 14, 1], [width - 14, y, 14, 1], [x - 4, y, 9, 1], [x, y - 4, 1, 9]];
    context.fillStyle = "#6fb4ff";
    for (const tick of ticks) context.fillRect(...tick);
    for (const { voxel, inside } of viewer.drawing.clicks.filter((click) => click.voxel[axis] === at[axis])) {
      const dot = new Path2D();
      dot.arc(...place(voxel), 3.5, 0, 2 * Math.PI);
      Object.assign(context, { fillStyle: inside ? "#5cd678" : "#ffd60a" }).fill(dot);
    }
    this.caption.textContent = `${this.name} ${frame.firstSlice[axis] + at[axis]}/${frame.slices[axis]}, ${SCAN_NAMES[scan]}${grey ? "" : " (loading)"}`;
    Object.assign(this.slider, { max: frame.shape[axis] - 1, value: at[axis] });
  }
}
