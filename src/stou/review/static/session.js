// What every review page does: the welcome, the keys, and saving before moving on.

import { $, showAlert, button, el, fill, status } from "./view.js";

const TIMEOUT_MS = 20000;
// Longer than the gap in a double click, and shorter than anyone needs to read a question.
const PAUSE_MS = 300;
const NAME_KEY = "stou-reviewer";
let reviewer, page, unsent, shownAt;
let lastAnswer = { at: -Infinity };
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

/** Where storage is switched off, the page only remembers less. */
function stored(change) {
  try {
    return change(localStorage);
  } catch {
    return null;
  }
}

// An unsent answer outlives the tab.
const unsentKey = () => `stou-unsent-${page.name}-${reviewer}`;

/** The page moves on, through its `saved`, only once the server has the message on disk. */
export async function save(message) {
  unsent = message;
  stored((storage) => storage.setItem(unsentKey(), JSON.stringify(message)));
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
    lastAnswer.at = performance.now();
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
  stored((storage) => storage.removeItem(unsentKey()));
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
    .then(async () => {
      if (unsent && action !== sendAgain && action !== dropUnsent) return;
      const before = page.showing();
      if (anyItem || before === seen) await action();
      if (page.showing() !== before) shownAt = performance.now();
    })
    .catch((error) => showAlert("The page failed.", `${error}. Reload it; saved answers are kept.`));
}

/** Enqueues an answer, unless it came too soon to be meant for the question that it would answer.
 *
 * Different keys may follow each other at once on one item. But when one is dropped, so are those
 * close behind it, or each would answer the question before its own. A click has no `key`. */
export function enqueueAnswer(action, key) {
  const now = performance.now();
  const close = unsent || now - lastAnswer.at < PAUSE_MS;
  const typedAhead = key && lastAnswer.key && key !== lastAnswer.key && lastAnswer.counted;
  const counted = now - shownAt >= PAUSE_MS && (!close || typedAhead);
  lastAnswer = { key, counted, at: now };
  if (counted) enqueue(action);
  else if (!unsent) status("Too quick, so the last press was not counted.");
}

/** Each is `{keys, run}`, with `hint: [key, words]` to be listed, `answers` if it stores an answer,
 * and `now` if it need not wait for a save. */
export function setKeys(bindings) {
  keys = bindings.flat().filter(Boolean);
  const hints = keys.filter((each) => each.hint);
  fill(
    $("#keys"),
    hints.map((each) => button("", () => press(each), el("kbd", each.hint[0]), ` ${each.hint[1]}`)),
  );
}

function press(binding) {
  if (binding.now) binding.run();
  else if (binding.answers) enqueueAnswer(binding.run, binding.keys[0]);
  else enqueue(binding.run, binding);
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
  const name = $("#name");
  name.value ||= stored((storage) => storage.getItem(NAME_KEY)) ?? "";
  name.select();
  $("#welcome").onsubmit = (event) => {
    event.preventDefault();
    begin(name.value);
  };
  $("#who").disabled = name.readOnly;
  $("#who").onclick = () => {
    history.replaceState(null, "");
    location.reload();
  };
  // The history's state outlives a reload, and belongs to this tab alone.
  if (history.state) begin(history.state);
  else $("#welcome button").disabled = false;
}

async function begin(name) {
  $("#welcome button").disabled = true;
  reviewer = name;
  let state;
  try {
    state = await call("open");
  } catch (error) {
    $("#welcome button").disabled = false;
    return showAlert("Cannot begin.", error.message);
  }
  reviewer = state.reviewer;
  stored((storage) => storage.setItem(NAME_KEY, reviewer));
  history.replaceState(reviewer, "");
  fill($("#who"), reviewer, state.is_model && " (a model)");
  showAlert(null);
  document.activeElement.blur();
  $("#welcome").hidden = true;
  $("#who").hidden = $("footer").hidden = false;
  page.begin(state);
  shownAt = performance.now();
  // Before a player's own keys, which would seek or pause as well.
  addEventListener("keydown", onKey, true);
  addEventListener("beforeunload", (leaving) => unsent && leaving.preventDefault());
  const left = stored((storage) => JSON.parse(storage.getItem(unsentKey())));
  if (left && page.stillWanted(left)) enqueue(() => save(left));
  else clearUnsent();
}
