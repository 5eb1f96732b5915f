// A box that edits an item's caption. What is typed stays in the browser's storage until the server has it.
import { post, say, tell } from "./requests.js";

const PAUSE_MILLISECONDS = 1000;
const KEY_PREFIX = `${document.body.dataset.captions}#`; // another project may be served on this port later
const drafts = new Map(); // by `itemKey`. Each has `text`, and the saved caption that it `replaces`
const listeners = [];
const itemKey = ({ id, content }) => `${content} ${id}`; // a new index may give an id to another picture
let sending = Promise.resolve();

export const onSaved = (listener) => listeners.push(listener);
export const saveAll = () => Promise.all([...drafts.values()].map(send));

export class CaptionBox {
  #status;
  #others;
  #draft;
  #timer;

  constructor(form, onEnter) {
    [this.input, this.#status, this.#others] = form.children;
    this.input.addEventListener("input", () => this.#typed());
    this.input.addEventListener("blur", () => this.save());
    addEventListener("pagehide", () => this.save());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      onEnter();
    });
  }

  show({ id, content, caption, other_captions: others }) {
    this.save();
    const saved = { id, content, text: caption, replaces: caption, key: KEY_PREFIX + Math.random() };
    this.#draft = drafts.get(itemKey(saved)) ?? saved;
    drafts.set(itemKey(saved), this.#draft);
    this.input.value = this.#draft.text;
    this.#report("");
    say(this.#others, others.length ? `Also: ${others.join(" · ")}` : "");
  }

  // Whether the server now has what is in the box.
  async save() {
    const draft = this.#draft;
    clearTimeout(this.#timer);
    try {
      if (draft && (await send(draft)) && draft === this.#draft) this.#report(draft.replaces ? "Saved" : "Deleted");
      return true;
    } catch (error) {
      if (draft === this.#draft) this.#report(`Not saved yet, but this browser keeps it. ${error.message}`, true);
      else tellUnsaved(draft, error);
      return false;
    }
  }

  #typed() {
    this.#draft.text = this.input.value;
    keep(this.#draft);
    this.#report("");
    clearTimeout(this.#timer);
    if (this.input.value.trim()) this.#timer = setTimeout(() => this.save(), PAUSE_MILLISECONDS);
  }

  #report(text, failed = false) {
    this.#status.value = text;
    this.#status.classList.toggle("failed", failed);
  }
}

// Sends what an earlier tab could not.
export function sendUnsaved() {
  for (const key of Object.keys(storage() ?? {}).filter((key) => key.startsWith(KEY_PREFIX))) {
    const draft = JSON.parse(storage().getItem(key));
    drafts.set(itemKey(draft), draft);
    send(draft).catch((error) => {
      tellUnsaved(draft, error);
      if (error.status === 404) storage().removeItem(key); // its item has left the index for good
    });
  }
}

// One at a time, so that each edit names the caption that the one before left. True if there was a change.
function send(draft) {
  const sent = sending.then(async () => {
    const text = asSaved(draft.text);
    const changed = text !== draft.replaces;
    if (changed) await post("/api/captions", { id: draft.id, content: draft.content, text, replaces: draft.replaces });
    draft.replaces = text;
    keep(draft);
    if (changed) for (const listener of listeners) listener(draft);
    return changed;
  });
  sending = sent.catch(() => {});
  return sent;
}

function keep(draft) {
  if (asSaved(draft.text) === draft.replaces) storage()?.removeItem(draft.key);
  else storage()?.setItem(draft.key, JSON.stringify(draft));
}

function asSaved(text) {
  return text.replace(/[\0-\x1f\x85\u2028\u2029\ufeff]/g, " ").toWellFormed().normalize().trim();
}

function tellUnsaved({ id, text }, error) {
  tell(`The caption “${text}” of ${id} is not saved. ${error.message}`);
}

function storage() {
  try {
    return localStorage;
  } catch {
    return null; // the user's settings forbid it
  }
}
