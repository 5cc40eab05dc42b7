// The 3D view: the brain's surface, with the mask in red. Dragging turns it.
import { element } from "./common.js";
import { cleared, picture } from "./slice.js";

const SIDE = 160, STEP_MM = 1.5, BRAIN = 60;

export class Surface {
  constructor(viewer) {
    const [x] = viewer.result.places.find((place) => !place.doubt)?.voxel ?? viewer.at, right = x > viewer.frame.shape[0] / 2;
    Object.assign(this, { viewer, turn: right ? 0.3 : Math.PI - 0.3, tilt: -0.2, canvas: element("canvas"), caption: element("figcaption") });
    this.figure = element("figure");
    this.figure.append(this.canvas, this.caption);
    this.canvas.onpointermove = ({ buttons, movementX, movementY }) => {
      if (!buttons) return;
      this.turn -= movementX / 150;
      this.tilt = Math.max(-1.5, Math.min(1.5, this.tilt + movementY / 150));
      viewer.redraw();
    };
  }

  // Each ray stops at the first labelled tissue. The mask shows through that, faintly where it lies deep.
  draw() {
    const { frame: { shape, spacing }, volumes: { postop, regions }, drawing, gain } = this.viewer, { cos, sin } = Math;
    const toEye = [cos(this.turn) * cos(this.tilt), sin(this.turn) * cos(this.tilt), sin(this.tilt)];
    const across = [-sin(this.turn), cos(this.turn), 0];
    const up = [-cos(this.turn) * sin(this.tilt), -sin(this.turn) * sin(this.tilt), cos(this.tilt)];
    const reachMm = 0.9 * Math.max(...shape.map((n, axis) => n * spacing[axis])), [nx, ny, nz] = shape;
    const [dx, dy, dz] = toEye.map((part, axis) => -STEP_MM * part / spacing[axis]), pixels = new Uint8ClampedArray(4 * SIDE * SIDE);
    for (let n = 0; n < SIDE * SIDE; n++) {
      const u = (n % SIDE) / SIDE - 0.5, v = 0.5 - Math.floor(n / SIDE) / SIDE;
      let [x, y, z] = shape.map((size, a) => size / 2 + reachMm * (u * across[a] + v * up[a] + toEye[a] / 2) / spacing[a]);
      let grey = 0, red = 0;
      for (let mm = 0; mm < reachMm && !red; mm += STEP_MM, x += dx, y += dy, z += dz) {
        if (x < 0 || y < 0 || z < 0 || x >= nx || y >= ny || z >= nz) continue;
        const index = (x | 0) + nx * ((y | 0) + ny * (z | 0)), shade = 1.5 - 2 * Math.min(mm / reachMm, 0.55);
        if (drawing.voxels[index]) red = grey ? 60 : 220 * shade;
        else if (!grey && regions?.[index] && postop[index] > BRAIN) grey = gain * shade * (60 + postop[index] / 2);
      }
      pixels.set([grey + red, grey + red / 6, grey + red / 6, 255], 4 * n);
    }
    const { context, width, height } = cleared(this.canvas), size = Math.min(width, height);
    context.drawImage(picture(SIDE, SIDE, pixels), (width - size) / 2, (height - size) / 2, size, size);
    const most = toEye.map(Math.abs).indexOf(Math.max(...toEye.map(Math.abs)));
    this.caption.textContent = `Seen from ${[["the left", "the right"], ["behind", "the front"], ["below", "above"]][most][Number(toEye[most] > 0)]}`;
  }
}
