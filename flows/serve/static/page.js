// The server renders every page. This adds the viewer, keys and uploads.
import { explainFailure } from "./failures.js";
import { enableUploads } from "./upload.js";
import { enableViewer } from "./viewer.js";

const query = document.getElementById("query");

document.getElementById("compare")?.addEventListener("change", () => {
  if (query.value.trim()) query.form.submit();
});

for (const image of document.querySelectorAll(".frame img")) {
  const explain = async () => {
    const textContent = await explainFailure(image.src);
    image.replaceWith(Object.assign(document.createElement("span"), { className: "missing", textContent }));
  };
  if (image.complete && image.currentSrc && !image.naturalWidth) explain();
  else image.addEventListener("error", explain);
}

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || document.querySelector("dialog[open]")) return;
  const next = destination(event.key, event.target);
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.select?.();
});

function destination(key, from) {
  if (from === query) return key === "ArrowDown" ? document.querySelector(".grid .frame") : null;
  if (key === "/") return query;
  const tile = from.closest(".tile");
  if (!tile) return null;
  const tiles = [...tile.parentNode.children];
  const across = tiles.filter((other) => other.offsetTop === tiles[0].offsetTop).length;
  const place = tiles.indexOf(tile) + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[key];
  return key === "ArrowUp" && place < 0 ? query : tiles[place]?.querySelector(".frame");
}

enableViewer();
enableUploads();
