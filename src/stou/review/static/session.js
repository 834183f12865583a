// What every review page does: the welcome, the keys, and saving before moving on.

import { $, showAlert, button, el, fill, status } from "./view.js";

const TIMEOUT_MS = 20000;
let reviewer, page, unsent;
let keys = [];
let queue = Promise.resolve();

class Refused extends Error {}

async function call(action, message = {}) {
  let response, body;
  try {
    response = await fetch(`api/${action}`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ ...message, reviewer }),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    body = await response.text();
  } catch {
    throw new Error("The server does not answer. If it was started again, open its new link.");
  }
  if (response.ok) return JSON.parse(body);
  if (response.status === 400) throw new Refused(JSON.parse(body).error);
  if (response.status === 503) throw new Error(JSON.parse(body).error);
  if (response.status === 403) throw new Error("The server was started again. Open its new link.");
  throw new Error(`The server failed (${response.status}). The terminal where it runs says why.`);
}

// An unsent answer outlives the tab. Where storage is switched off, it lives only in `unsent`.
function stored(change) {
  try {
    return change(localStorage, `stou-unsent-${page.name}-${reviewer}`);
  } catch {
    return null;
  }
}

/** The page moves on, through its `saved`, only once the server has the message on disk. */
export async function save(message) {
  unsent = message;
  stored((storage, key) => storage.setItem(key, JSON.stringify(message)));
  status("Saving…");
  let reply;
  try {
    reply = await call("save", message);
  } catch (error) {
    status("Not saved");
    if (!(error instanceof Refused)) {
      const retry = button("", () => enqueue(sendAgain), el("kbd", "Enter"), " tries again;");
      const drop = button("", () => enqueue(dropUnsent), el("kbd", "Esc"), " drops it.");
      return showAlert("Not saved.", error.message, " Your answer is kept here. ", retry, " ", drop);
    }
    showAlert("Not saved.", error.message);
  }
  clearUnsent();
  if (reply) {
    showAlert(null);
    page.saved(message, reply);
  }
}

function sendAgain() {
  return unsent && save(unsent);
}

function dropUnsent() {
  clearUnsent();
  showAlert(null);
}

function clearUnsent() {
  unsent = null;
  stored((storage, key) => storage.removeItem(key));
}

export async function undo() {
  try {
    const reply = await call("undo");
    showAlert(null);
    page.undone(reply);
  } catch (error) {
    showAlert("Not undone.", error.message);
  }
}

/** Runs actions in order. Unless `anyItem`, one is dropped if the item on screen has changed. */
export function enqueue(action, { anyItem = false } = {}) {
  const seen = page.showing();
  queue = queue
    .then(() => {
      if (unsent && action !== sendAgain && action !== dropUnsent) return;
      if (anyItem || page.showing() === seen) return action();
    })
    .catch((error) => showAlert("The page failed.", `${error}. Reload it; saved answers are kept.`));
}

/** Each is `{keys, run}`, with `hint: [key, words]` to be listed, and `now` if it saves nothing. */
export function setKeys(bindings) {
  keys = bindings.filter(Boolean);
  const hints = keys.filter((each) => each.hint);
  fill(
    $("#keys"),
    hints.map((each) => button("", () => press(each), el("kbd", each.hint[0]), ` ${each.hint[1]}`)),
  );
}

function press(binding) {
  binding.now ? binding.run() : enqueue(binding.run, binding);
}

function onKey(event) {
  if (event.isComposing || event.altKey) return;
  const typing = event.target.matches("input, textarea, select");
  let key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) key = key === "z" && !typing ? "u" : "";
  // On some layouts the row of digits gives other signs without Shift.
  else if (/^Digit\d$/.test(event.code)) key = event.code.at(-1);
  if (typing && !["enter", "escape"].includes(key)) return;
  if (event.target.matches("button") && ["enter", " "].includes(key)) return;
  const unsentAction = unsent && { enter: sendAgain, escape: dropUnsent }[key];
  const binding = unsentAction ? { run: unsentAction } : keys.find((each) => each.keys.includes(key));
  if (!binding) return;
  event.preventDefault();
  // A key that is held down must not answer a run of questions.
  if (!event.repeat || binding.repeats) press(binding);
}

/** `chosen` has `name`, `begin(state)`, `showing()`, `saved(message, reply)`, `undone(reply)`, and
 * `stillWanted(message)`, which says whether an answer left unsent should be sent now. */
export function start(chosen) {
  page = chosen;
  const begin = $("#welcome button");
  begin.disabled = false;
  $("#welcome").onsubmit = async (event) => {
    event.preventDefault();
    begin.disabled = true;
    reviewer = $("#name").value;
    let state;
    try {
      state = await call("open");
    } catch (error) {
      begin.disabled = false;
      return showAlert("Cannot begin.", error.message);
    }
    reviewer = $("#who").textContent = state.reviewer;
    showAlert(null);
    document.activeElement.blur();
    $("#welcome").hidden = true;
    $("footer").hidden = false;
    page.begin(state);
    // Before a player's own keys, which would seek or pause as well.
    addEventListener("keydown", onKey, true);
    addEventListener("beforeunload", (leaving) => unsent && leaving.preventDefault());
    const left = stored((storage, key) => JSON.parse(storage.getItem(key)));
    if (left && page.stillWanted(left)) enqueue(() => save(left));
    else clearUnsent();
  };
}
