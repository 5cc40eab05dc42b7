// The keyboard. Each entry has the keys, what the page's help says of them, and what they do.
import { $, element } from "./common.js";

export function listenToKeys(viewer, rateAndGoOn) {
  const press = (selector) => () => $(selector).click(), tool = (name) => press(`[name=tool][value=${name}]`);
  const entries = [
    [["1", "2", "3"], "Rate, and go to the next case", ...["good", "minor errors", "unusable"].map((rating) => () => rateAndGoOn(rating))],
    [["0"], "Clear the rating", press("#clear")],
    [["ArrowLeft", "ArrowRight"], "The case before, the next case", press("#previous"), press("#next")],
    [["ArrowUp", "ArrowDown"], "Through the slices", () => viewer.scroll(1), () => viewer.scroll(-1)],
    [["n"], "The next doubt or piece", () => viewer.visit()],
    [["f"], "The other scan", () => viewer.flip()],
    [["m"], "The mask on or off", press("[name=mask]")],
    [["+", "-"], "Zoom; drag with the right button to shift", () => viewer.zoomBy(1), () => viewer.zoomBy(-1)],
    [["l", "a", "r"], "Look, click to add, click to remove", tool("move"), tool("inside"), tool("outside")],
    [["p", "e"], "Paint, erase", tool("paint"), tool("erase")],
    [["Ctrl-z", "Ctrl-s"], "Undo, save", press("#undo"), press("#save")],
  ];
  const actions = new Map(entries.flatMap(([keys, , ...acts]) => keys.map((key, n) => [key.toLowerCase(), acts[n]])));
  for (const [keys, about] of entries) {
    $("#keys dl").append(element("dt", { textContent: keys.join("  ").replaceAll("Arrow", "") }), element("dd", { textContent: about }));
  }
  addEventListener("keydown", (event) => {
    const { key, ctrlKey, metaKey, altKey, shiftKey, repeat, target } = event, control = ctrlKey || metaKey;
    const action = actions.get(`${control ? "ctrl-" : ""}${key.toLowerCase()}`);
    if (key === "Escape") target.blur();
    if (!action || altKey || (control && shiftKey) || !viewer.drawing || target.matches("textarea, [name=reviewer]")) return;
    if (key.startsWith("Arrow") && target.matches("input:focus-visible")) return; // They are that control's.
    event.preventDefault();
    if (!repeat || !/^\d$/.test(key)) action(); // A key that is held down must not rate cases unseen.
  });
}
