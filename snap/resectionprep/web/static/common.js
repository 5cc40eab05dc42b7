// What the pages share.

export const $ = (selector, root = document) => root.querySelector(selector);

const GONE = "resectionprep-gui is not answering. Start it again and open its new link: your cases are kept.";

// A request to the app. Its error has the app's message, and the `role` of the file that it is about.
export async function call(method, url, body) {
  const response = await fetch(url, { method, body }).catch(() => null);
  if (!response || response.status === 403) throw new Error(GONE);
  if (!response.ok) {
    const { message, role } = await response.json().catch(() => ({ message: response.statusText }));
    throw Object.assign(new Error(message), { role });
  }
  return response.headers.get("Content-Type") === "application/json" ? response.json() : response.arrayBuffer();
}

// `html` is from the app's templates, which escape what users wrote.
export function fill(element, html) {
  if (element.filledWith !== html) element.innerHTML = element.filledWith = html;
}

export function complain(error) {
  Object.assign($("#trouble"), { textContent: error.message, hidden: false });
}

export const confirmDeletion = (name) =>
  confirm(`Delete "${name}", with the app's copies of its scans, its results and your corrections?`);

addEventListener("unhandledrejection", ({ reason }) => complain(reason));
addEventListener("click", () => { $("#trouble").hidden = true; }, true);
// A file that misses its box would take the place of the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
