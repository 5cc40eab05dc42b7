// What the pages share.

export const $ = (selector, root = document) => root.querySelector(selector);
export const ROOT = document.body.dataset.root;

const STOPPED = "resectionprep-gui has stopped. Start it again and open its new link: all that was saved is kept.";

// A request to the app. A plain object goes as JSON. An error has the app's `message` and its `status`.
export async function call(method, url, body) {
  const json = body?.constructor === Object && { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(url, { method, body, ...json }).catch(() => null);
  if (!response || response.status === 403) throw new Error(STOPPED);
  if ($("#trouble").textContent === STOPPED) $("#trouble").hidden = true;
  if (!response.ok) {
    const about = await response.json().catch(() => ({ message: response.statusText }));
    throw Object.assign(new Error(), about, { status: response.status });
  }
  return response.headers.get("Content-Type") === "application/json" ? response.json() : response.arrayBuffer();
}

export const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// `html` is from the app's templates, which escape what users wrote.
export function fill(target, html) {
  if (target.filledWith !== html) target.innerHTML = target.filledWith = html;
}

export function complain(error) {
  Object.assign($("#trouble"), { textContent: error.message, hidden: false });
}

// The order of the list, which the review goes through.
export const order = {
  get: () => JSON.parse(sessionStorage.getItem("order") ?? "[]"),
  set: (keys) => sessionStorage.setItem("order", JSON.stringify(keys)),
};

export const REMADE = "These results are from another version of resectionprep, so automatic outlines are made anew, " +
  "and the rating of one that changes lapses. Corrections stay. Go on?";

addEventListener("unhandledrejection", ({ reason }) => complain(reason));
addEventListener("pointerdown", () => { $("#trouble").hidden ||= $("#trouble").textContent !== STOPPED; }, true);
// A file that misses its box would take the place of the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
