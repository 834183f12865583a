// The parts of the screen that every review page has. Text only ever becomes text nodes.

export const $ = (selector) => document.querySelector(selector);

/** `el("p.note", {title: "…"}, "text", child)`. The properties may be left out. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  fill(node, ...children);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** A click leaves the focus where it was, or Space would press the button again. */
export function button(name, onclick, ...children) {
  const onmousedown = (event) => event.preventDefault();
  return el(`button${name}`, { type: "button", onclick, onmousedown }, ...children);
}

export function choice(key, name, meaning, chosen, onclick) {
  const node = button(".choice", onclick, el("kbd", key), el("span", el("b", name), " ", meaning));
  node.setAttribute("aria-pressed", chosen);
  return node;
}

export function showAlert(heading, ...text) {
  $("#alert").hidden = !heading;
  fill($("#alert"), el("b", heading), " ", text);
}

export function status(text) {
  $("#status").textContent = text;
}

export function progress(done, total, words) {
  Object.assign($("#progress"), { max: total || 1, value: done, hidden: false });
  $("#count").textContent = `${done.toLocaleString("en")} of ${total.toLocaleString("en")} ${words}`;
}

export function showWork(...children) {
  $("main").hidden = false;
  $("#done").hidden = true;
  fill($("#work"), children);
}

/** Innermost first. Which of them can scroll depends on the window's size. */
const scrollers = () => [$(".material"), $("#work"), document.scrollingElement, $("#context")].filter(Boolean);

export function scrollToTop() {
  for (const node of scrollers()) node.scrollTop = 0;
}

function scroll(pixels) {
  for (const node of scrollers()) {
    const before = node.scrollTop;
    node.scrollTop += pixels;
    if (node.scrollTop !== before) return;
  }
}

export const SCROLL_KEYS = [
  { keys: ["arrowdown"], hint: ["↓", "scroll"], run: () => scroll(80), now: true, repeats: true },
  { keys: ["arrowup"], run: () => scroll(-80), now: true, repeats: true },
];

export function showDone(...children) {
  for (const player of document.querySelectorAll("video, audio")) player.pause();
  $("main").hidden = true;
  $("#done").hidden = false;
  fill($("#done"), children);
}

/** The clip plays on while the questions are about the same one. */
export function showClip(id, scene) {
  const video = $("#clip");
  const absent = (reason) => {
    video.hidden = true;
    $("#no-clip").hidden = false;
    $("#no-clip").textContent = `${reason} ${scene ? `Its description: ${scene}` : ""}`;
  };
  if (id && video.dataset.id === id && !video.error) {
    if ($("main").hidden) play(video);
    return;
  }
  video.dataset.id = id ?? "";
  video.onerror = () => absent("The clip cannot be loaded, or this browser cannot play it.");
  if (!id) {
    video.pause();
    return absent("The clip is missing, or has changed.");
  }
  video.hidden = false;
  $("#no-clip").hidden = true;
  video.src = `media/${id}`;
  play(video);
}

/** `id` is undefined where there never was a recording, and null where it is lost. */
export function recording(name, id) {
  if (id === undefined) return null;
  if (id === null) return el("p.absent", "The recording is missing, or has changed.");
  return el("audio", { id: name, src: `media/${id}`, controls: true, tabIndex: -1 });
}

export function toggle(player) {
  if (player && !player.hidden) player.paused ? play(player) : player.pause();
}

function play(player) {
  // It is refused when the next clip comes first, and a real failure shows through `onerror`.
  player.play().catch(() => {});
}
