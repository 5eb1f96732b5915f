// Marking results right or wrong, which ranks the search again.
import { focusTile, isShortcut, isTyping } from "./grid.js";
import { push, replace, urlWith } from "./navigation.js";

export const MARK_KEYS = { y: "right", n: "wrong" };
export const canMark = (tile) => Boolean(tile?.querySelector("[data-mark]"));

export function enableMarks() {
  document.querySelector("main").addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (event.detail > 1 && button?.dataset.mark === "right") return; // it would undo the first click
    if (button?.dataset.mark) mark(button.closest(".tile"), button.dataset.mark).then(event.detail ? null : focusTile);
    else if (button?.dataset.unmark) push(urlMarking(button.dataset.unmark, null));
    else if (button?.id === "clear-marks") push(urlWith({ right: null, wrong: null }));
  });
  document.addEventListener("keydown", (event) => {
    const tile = event.target.closest(".tile");
    if (isShortcut(event) || isTyping(event) || event.repeat || !canMark(tile) || !MARK_KEYS[event.key]) return;
    mark(tile, MARK_KEYS[event.key]).then(focusTile);
  });
}

// A second mark of one kind takes the first away. Returns the unmarked tile that now comes next.
export async function mark(tile, kind) {
  const place = [...tile.parentNode.children].indexOf(tile);
  const undone = kind === "right" && tile.matches(".marked");
  const url = urlMarking(tile.dataset.id, undone ? null : kind);
  await (document.querySelector("dialog[open]") ? replace : push)(url); // there, Back closes the viewer
  const tiles = [...document.querySelectorAll(".tile")];
  return tiles.slice(place).find((other) => !other.matches(".marked")) ?? tiles.at(-1);
}

function urlMarking(id, kind) {
  const others = (name) => new URLSearchParams(location.search).getAll(name).filter((other) => other !== id);
  const marks = { right: others("right"), wrong: others("wrong") };
  marks[kind]?.push(id);
  return urlWith(marks);
}
