// One result, large. A video plays from the matching moment.
import { explainFailure, say } from "./failures.js";

const dialog = document.getElementById("viewer");
const part = (name) => document.getElementById(`viewer-${name}`);
let shown;

export function enableViewer() {
  for (const tile of document.querySelectorAll(".tile[data-id]")) {
    tile.querySelector(".frame").addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      show(tile);
      dialog.showModal();
    });
  }
  part("previous").addEventListener("click", () => show(shown.previousElementSibling));
  part("next").addEventListener("click", () => show(shown.nextElementSibling));
  part("close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());
  document.addEventListener("keydown", (event) => {
    if (!dialog.open || event.altKey || event.target instanceof HTMLVideoElement) return; // there, arrows seek
    if (event.key === "ArrowLeft") show(shown.previousElementSibling);
    if (event.key === "ArrowRight") show(shown.nextElementSibling);
  });
  dialog.addEventListener("close", () => {
    if (dialog.open) return; // opened again before this event came
    present();
    shown.querySelector(".frame").focus();
  });
}

function show(tile) {
  if (!tile) return;
  shown = tile;
  const { id, kind, keel, thumbnail } = tile.dataset;
  const file = tile.querySelector(".frame").href;
  const large = `${thumbnail}&large=1`; // a JPEG, whatever the file's format
  part("name").textContent = id;
  part("like").href = tile.querySelector(".like").href;
  part("keel").href = `/keels/${keel}`;
  part("file").href = file;
  part("file").hidden = kind === "features";
  part("previous").disabled = !tile.previousElementSibling;
  part("next").disabled = !tile.nextElementSibling;
  say(part("note"), "");
  if (kind === "video") showVideo(file, large);
  else showPicture(kind === "animation" ? file : large, large);
}

function showVideo(src, still) {
  const video = Object.assign(document.createElement("video"), { src, controls: true, autoplay: true, playsInline: true });
  const showStill = () => {
    if (!video.isConnected) return;
    showPicture(still, still);
    say(part("note"), "This browser cannot play the video's format. Download it to watch it in a player.");
  };
  video.addEventListener("error", showStill);
  video.addEventListener("loadedmetadata", () => video.videoWidth || showStill()); // only its sound would play
  present(video);
}

function showPicture(src, still) {
  const image = Object.assign(document.createElement("img"), { src, alt: "" });
  image.addEventListener("error", async () => {
    const reason = await explainFailure(still);
    if (image.isConnected) say(part("note"), reason);
  });
  present(image);
}

function present(...elements) {
  const video = part("stage").querySelector("video");
  part("stage").replaceChildren(...elements);
  video?.removeAttribute("src");
  video?.load(); // frees its connection, of which a browser allows only six
}
