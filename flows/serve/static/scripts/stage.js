// One item, large: a picture, or a video that plays from a given moment.
import { ask, obstacle, say } from "./requests.js";

const SEEK_SECONDS = 5;
const UNPLAYABLE = "This browser cannot play the video's format. Download it to watch it in a player.";
// Other browsers go by a file's own clock, which need not start at 0. No property tells the two apart.
const COUNTS_FROM_FIRST_FRAME = navigator.userAgent.includes("Firefox/");

const create = (tag, properties) => Object.assign(document.createElement(tag), properties);

export class Stage {
  #element;
  #note;
  #clockStart = 0;

  // `onTime` is told a video's position, in seconds from its first frame.
  constructor(element, note, onTime = () => {}) {
    [this.#element, this.#note, this.onTime] = [element, note, onTime];
  }

  get video() {
    return this.#element.querySelector("video");
  }

  show(item, time = item.time) {
    const still = `${item.thumbnail}&large=1`; // a JPEG, whatever the file's format
    say(this.#note, item.absence.replaceAll("`", ""));
    if (item.absence && !item.offline) this.clear();
    else if (item.offline || item.kind === "image") this.#showPicture(still, item.thumbnail);
    else if (item.kind === "animation") this.#showPicture(item.file, item.thumbnail);
    else this.#showVideo(item, time, still);
  }

  clear() {
    const video = this.video;
    this.#element.replaceChildren();
    video?.removeAttribute("src");
    video?.load(); // frees its connection, of which a browser allows only six
  }

  // Whether the key was one for a video.
  control(key) {
    const video = this.video;
    const step = { ArrowLeft: -SEEK_SECONDS, ArrowRight: SEEK_SECONDS }[key];
    if (!video || !(step || key === " ")) return false;
    if (step) video.currentTime = Math.max(this.#clockStart, video.currentTime + step);
    else if (video.paused) video.play().catch(() => {});
    else video.pause();
    return true;
  }

  #showPicture(src, small) {
    const image = create("img", { src, alt: "" });
    image.style.backgroundImage = `url("${small}")`; // stands in until the large one has come
    image.addEventListener("load", () => image.removeAttribute("style"));
    image.addEventListener("error", async () => {
      const reason = await obstacle(src);
      if (!image.isConnected) return;
      image.remove();
      say(this.#note, reason || "This browser cannot show the picture. Download it to open it.");
    });
    this.clear();
    this.#element.append(image);
  }

  #showVideo(item, time, still) {
    const video = create("video", { src: item.file, controls: true, playsInline: true, preload: "auto" });
    const clockStart = clockStartOf(item);
    const showStill = async () => {
      const reason = video.isConnected && (await obstacle(item.file));
      if (!video.isConnected) return;
      this.#showPicture(still, item.thumbnail);
      say(this.#note, reason || UNPLAYABLE);
    };
    video.addEventListener("error", showStill);
    video.addEventListener("loadedmetadata", async () => {
      if (!video.videoWidth) return showStill(); // only its sound would play
      const start = await clockStart;
      if (!video.isConnected) return;
      this.#clockStart = start;
      video.currentTime = start + time;
      video.addEventListener("timeupdate", () => video.isConnected && this.onTime(video.currentTime - start));
      video.play().catch(() => {}); // after a reload, the browser may wait for a key or a click
    });
    this.clear();
    this.#element.append(video);
  }
}

async function clockStartOf({ id }) {
  if (COUNTS_FROM_FIRST_FRAME) return 0;
  const clock = ask(`/api/clock?${new URLSearchParams({ id })}`).then((response) => response.json());
  return clock.then(({ start }) => Math.max(start, 0), () => 0);
}
