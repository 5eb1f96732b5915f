// Search by a picture that is chosen, dropped or pasted.
import { SERVER_GONE, errorOf, say } from "./failures.js";

const input = document.getElementById("picture");
const status = document.getElementById("status");

export function enableUploads() {
  if (!input) return;
  document.getElementById("choose").addEventListener("click", () => input.click());
  input.addEventListener("change", (event) => take(event, input.files));
  document.addEventListener("paste", (event) => take(event, event.clipboardData.files));
  document.addEventListener("drop", (event) => take(event, event.dataTransfer.files));
  document.addEventListener("dragover", (event) => event.preventDefault());
  window.addEventListener("pageshow", () => say(status, ""));
}

async function take(event, [file]) {
  if (!file) return;
  event.preventDefault();
  input.value = ""; // so that the same file can be chosen again
  window.scrollTo(0, 0);
  if (file.size > input.dataset.limit) {
    return say(status, `A picture may be ${input.dataset.limit >> 20} MB at most. Choose a smaller one.`);
  }
  say(status, "Looking at your picture. The first one takes longer, while the visual models load.");
  try {
    const response = await fetch("/api/pictures", { method: "POST", body: file });
    if (response.ok) location.assign("/?" + new URLSearchParams(await response.json()));
    else say(status, await errorOf(response));
  } catch {
    say(status, SERVER_GONE);
  }
}
