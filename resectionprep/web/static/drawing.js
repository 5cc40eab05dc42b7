// A mask that is being corrected: a byte for each voxel, with x running fastest.

export class Drawing {
  #saved = new Map(); // For each voxel that was changed since the last save: what it was then.
  #strokes = []; // Each has the voxels that it `flipped`, those that a brush `touched`, and its `click` if it is one.

  constructor(voxels, shape, spacing) {
    Object.assign(this, { voxels, shape, spacing });
  }

  get changed() {
    return this.#saved.size > 0;
  }

  get undoable() {
    return this.#strokes.some((stroke) => stroke.flipped.length);
  }

  get changes() {
    const voxels = [...this.#saved.keys()];
    return { added: voxels.filter((index) => this.voxels[index]), removed: voxels.filter((index) => !this.voxels[index]) };
  }

  get clicks() {
    return this.#strokes.flatMap((stroke) => stroke.click ?? []);
  }

  get painted() {
    return this.#strokes.flatMap((stroke) => [...stroke.touched]);
  }

  markSaved() {
    this.#saved.clear();
  }

  // What follows is undone as one step.
  begin(click) {
    this.#strokes.push({ flipped: [], touched: new Set(), click });
  }

  undo() {
    const last = this.#strokes.findLastIndex((stroke) => stroke.flipped.length);
    for (const index of last < 0 ? [] : this.#strokes.splice(last)[0].flipped) this.#toggle(index);
  }

  #toggle(index) {
    if (!this.#saved.delete(index)) this.#saved.set(index, this.voxels[index]);
    this.voxels[index] ^= 1;
  }

  // Whether the voxel changed.
  put(index, value) {
    if (index < 0 || this.voxels[index] === value) return false;
    this.#toggle(index);
    this.#strokes.at(-1).flipped.push(index);
    return true;
  }

  // -1 outside the volume.
  indexOf(voxel) {
    const [x, y, z] = voxel, [nx, ny] = this.shape;
    return voxel.every((at, axis) => at >= 0 && at < this.shape[axis]) ? x + nx * (y + ny * z) : -1;
  }

  // A round brush, moved between two voxels of a slice across `axis`. A `ball` reaches the slices on either side,
  // however thick they are.
  sweep(from, to, radiusMm, axis, ball, value) {
    const spacing = this.spacing.with(axis, ball ? Math.min(this.spacing[axis], 0.75 * radiusMm) : 2 * radiusMm);
    const [sx, sy, sz] = spacing, [rx, ry, rz] = spacing.map((mm) => Math.floor(radiusMm / mm));
    const steps = Math.max(1, ...to.map((end, a) => Math.abs(end - from[a])));
    for (let step = 1; step <= steps; step++) {
      const [x, y, z] = from.map((start, a) => Math.round(start + (to[a] - start) * step / steps));
      for (let k = -rz; k <= rz; k++) for (let j = -ry; j <= ry; j++) for (let i = -rx; i <= rx; i++) {
        const index = (i * sx) ** 2 + (j * sy) ** 2 + (k * sz) ** 2 <= radiusMm ** 2 ? this.indexOf([x + i, y + j, z + k]) : -1;
        if (index >= 0) this.#strokes.at(-1).touched.add(index);
        this.put(index, value);
      }
    }
  }

  // Clear all that hangs together with a voxel, corners included.
  drop(voxel) {
    const open = this.put(this.indexOf(voxel), 0) ? [voxel] : [];
    while (open.length) {
      const [x, y, z] = open.pop();
      for (let n = 0; n < 27; n++) {
        const next = [x + n % 3 - 1, y + Math.floor(n / 3) % 3 - 1, z + Math.floor(n / 9) - 1];
        if (this.put(this.indexOf(next), 0)) open.push(next);
      }
    }
  }
}
