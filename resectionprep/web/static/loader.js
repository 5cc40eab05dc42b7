// Fetching cases. The next ones are fetched ahead, so that going on takes no time.
import { ROOT, call } from "./common.js";

const KEPT = 4;
const cases = new Map();

export const address = (key, path) => `${ROOT}cases/${key}/${path}`;

async function volume({ key, frame, mask }, name) {
  return new Uint8Array(await call("POST", address(key, `volumes/${name}?mask=${mask}`), frame));
}

// A case's result with its `volumes`. Those of an `earlier` state of it are kept where they still hold.
export async function fetchCase(key, earlier) {
  const result = await call("GET", address(key, "result"));
  const same = result.frame && JSON.stringify(result.frame) === JSON.stringify(earlier?.frame);
  result.volumes = same ? { ...earlier.volumes } : {};
  if (result.mask !== earlier?.mask) delete result.volumes.mask;
  if (result.parts.tables !== earlier?.parts.tables) delete result.volumes.regions;
  if (result.frame) await Promise.all(["postop", "mask"].map((name) => fetchVolume(result, name)));
  return result;
}

export async function fetchVolume(result, name) {
  if (!result.volumes[name]) result.volumes[name] = await ((result.coming ??= {})[name] ??= volume(result, name));
}

export function load(key) {
  const coming = cases.get(key) ?? fetchCase(key);
  cases.delete(key);
  cases.set(key, coming);
  coming.catch(() => cases.delete(key));
  if (cases.size > KEPT) cases.delete(cases.keys().next().value);
  return coming;
}

export const forget = (key) => cases.delete(key);

// One after another, and only while they are `wanted`. An error shows when its case is opened.
export async function prefetch(keys, wanted) {
  for (const key of keys) if (wanted()) await load(key).catch(() => null);
  for (const key of keys.slice(0, 1)) {
    if (wanted()) await load(key).then((result) => result.further?.includes("preop") && fetchVolume(result, "preop")).catch(() => null);
  }
}
