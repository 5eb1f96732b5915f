// Turning failed requests into sentences.

export const SERVER_GONE = "The server does not answer. Start acp serve again, and reload.";

export async function errorOf(response) {
  return (await response.json()).error.replaceAll("`", "");
}

// An <img> or <video> does not say why it failed, so ask again.
export async function explainFailure(url) {
  try {
    const response = await fetch(url);
    return response.ok ? "It did not load. Reload the page." : await errorOf(response);
  } catch {
    return SERVER_GONE;
  }
}

export function say(element, text) {
  element.textContent = text;
  element.hidden = !text;
}
