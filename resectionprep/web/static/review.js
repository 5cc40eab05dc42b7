// The rating and the comment. Each change is saved at once, and tried again until the app has it.
import { $, call, complain, element } from "./common.js";
import { address } from "./loader.js";

const RETRY_MS = 2000, NONE = { rating: "", comment: "" };

export class Review {
  #unsent = new Map(); // By case, mask and reviewer: the latest change.
  #known = new Map(); // By the same: what this page last saw in the app.
  #changed = new Set(); // Those that this page has changed, of which a case that was fetched ahead knows nothing.
  #saving = null; // The promise that all is saved.

  // `onSaved` gets the key of the case.
  constructor(form, onSaved) {
    Object.assign(this, { form, onSaved, fields: form.elements });
    this.fields.reviewer.value = localStorage.getItem("reviewer") ?? this.fields.reviewer.value;
    form.onsubmit = (event) => event.preventDefault();
    form.oninput = ({ target }) => {
      if (target.name !== "reviewer") return this.#change();
      localStorage.setItem("reviewer", target.value);
      this.show(this.result);
    };
    $("#clear").onclick = () => this.rate("");
    // Browsers send Undo and Redo to the last text that was typed in, wherever the focus is.
    form.onbeforeinput = (event) => {
      if (event.target !== document.activeElement) event.preventDefault();
    };
  }

  get unsaved() {
    return this.#unsent.size > 0;
  }

  get #who() {
    return { key: this.result.key, mask: this.result.mask, reviewer: this.fields.reviewer.value.trim().replaceAll(/\s+/g, " ") };
  }

  // The viewer now shows this result's mask.
  show(result) {
    this.result = result;
    const who = this.#who, id = JSON.stringify(who), current = (one) => !one.mask || one.mask === who.mask;
    const own = result.reviews.find((one) => current(one) && one.reviewer === who.reviewer);
    const typing = document.activeElement === this.fields.comment && id === this.shown;
    if (!this.#changed.has(id) && !typing) this.#known.set(id, own ?? NONE);
    const { rating, comment } = this.#unsent.get(id) ?? this.#known.get(id);
    for (const button of this.fields.rating) button.checked = button.value === rating;
    if (!typing) this.fields.comment.value = comment;
    if (id !== this.shown && !this.unsaved) $("#saved").textContent = "";
    this.shown = id;
    $("#others").replaceChildren(...result.reviews.filter((one) => one !== own).map((one) => {
      const said = [one.rating, one.comment].filter(Boolean).join("; ");
      const item = element("li", { textContent: `${one.reviewer || "Unnamed"}${current(one) ? "" : ", of another mask"}: ${said} ` });
      const clear = () => this.#send({ ...who, reviewer: one.reviewer }, { rating: "", comment: one.comment }, one);
      if (current(one) && one.rating && !one.reviewer) item.append(element("button", { type: "button", className: "link", textContent: "Clear this rating", onclick: clear }));
      return item;
    }));
  }

  rate(rating) {
    for (const button of this.fields.rating) button.checked = button.value === rating;
    this.#change();
    return this.#saving;
  }

  #change() {
    this.#send(this.#who, { rating: this.fields.rating.value, comment: this.fields.comment.value.trim() });
  }

  #send(who, said, earlier) {
    const id = JSON.stringify(who);
    if (earlier) this.#known.set(id, earlier);
    this.#changed.add(id);
    this.#unsent.set(id, said);
    this.#saving ??= this.#save();
  }

  async #sendNext() {
    const [id, said] = this.#unsent.entries().next().value, { key, ...who } = JSON.parse(id), earlier = this.#known.get(id);
    const fields = { ...who, ...said, earlier_rating: earlier.rating, earlier_comment: earlier.comment };
    const saved = await call("PUT", address(key, "review"), new URLSearchParams(fields));
    const later = this.#unsent.get(id), now = JSON.stringify({ key, ...who, reviewer: saved.reviewer });
    this.#unsent.delete(id);
    this.#changed.delete(id);
    this.#known.set(now, saved);
    this.#changed.add(now);
    if (later !== said) this.#unsent.set(now, later);
    if (now !== id) {
      this.fields.reviewer.value = saved.reviewer;
      complain(new Error(`Someone else has reviewed this under your name. Both reviews are kept, yours as “${saved.reviewer}”.`));
    }
    this.onSaved(key);
  }

  async #save() {
    $("#saved").textContent = "saving…";
    while (this.unsaved) {
      await this.#sendNext().catch((error) => {
        complain(error);
        $("#saved").textContent = "not saved yet: trying again";
        const [id, said] = this.#unsent.entries().next().value; // The others must not wait for this one.
        this.#unsent.delete(id);
        this.#unsent.set(id, said);
        return new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      });
    }
    $("#saved").textContent = "saved";
    this.#saving = null;
  }
}
