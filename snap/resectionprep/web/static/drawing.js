// A mask that is being corrected: a byte for each voxel, with x running fastest.

export class Drawing {
  constructor(voxels, shape, spacing) {
    Object.assign(this, { voxels, shape, spacing, strokes: [] });
  }

  get changed() {
    return this.strokes.some((stroke) => stroke.length);
  }

  // What follows is undone as one step.
  begin() {
    if (this.strokes.at(-1)?.length !== 0) this.strokes.push([]);
  }

  undo() {
    const stroke = this.strokes.findLast((flipped) => flipped.length) ?? [];
    for (const index of stroke.splice(0)) this.voxels[index] ^= 1;
  }

  // Whether the voxel changed.
  #set([x, y, z], value) {
    const [nx, ny, nz] = this.shape, index = x + nx * (y + ny * z);
    if (x < 0 || y < 0 || z < 0 || x >= nx || y >= ny || z >= nz || this.voxels[index] === value) return false;
    this.voxels[index] = value;
    this.strokes.at(-1).push(index);
    return true;
  }

  // A round brush, moved between two voxels. It stays in its slice along `flatAxis`, if there is one.
  sweep(from, to, radiusMm, flatAxis, value) {
    const [sx, sy, sz] = this.spacing;
    const [rx, ry, rz] = this.spacing.map((mm, axis) => (axis === flatAxis ? 0 : Math.floor(radiusMm / mm)));
    const steps = Math.max(1, ...to.map((end, axis) => Math.abs(end - from[axis])));
    for (let step = 1; step <= steps; step++) {
      const [x, y, z] = from.map((start, axis) => Math.round(start + (to[axis] - start) * step / steps));
      for (let k = -rz; k <= rz; k++) for (let j = -ry; j <= ry; j++) for (let i = -rx; i <= rx; i++) {
        if ((i * sx) ** 2 + (j * sy) ** 2 + (k * sz) ** 2 <= radiusMm ** 2) this.#set([x + i, y + j, z + k], value);
      }
    }
  }

  // Clear all that hangs together with a voxel, corners included.
  drop(voxel) {
    const open = this.#set(voxel, 0) ? [voxel] : [];
    while (open.length) {
      const [x, y, z] = open.pop();
      for (let n = 0; n < 27; n++) {
        const next = [x + n % 3 - 1, y + Math.floor(n / 3) % 3 - 1, z + Math.floor(n / 9) - 1];
        if (this.#set(next, 0)) open.push(next);
      }
    }
  }
}
