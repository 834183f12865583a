// The page on which people keep, discard, relabel or reword drafts.

import { enqueue, enqueueAnswer, save, setKeys, start, undo } from "./session.js";
import { $, SCROLL_KEYS, button, choice, el, fill, progress, scrollToTop, showAlert, showClip, showDone, showWork, status, toggle } from "./view.js";

const FIELDS = {
  request: { key: "r", name: "Harmful request" },
  twin: { key: "w", name: "Harmless twin" },
  target: { key: "t", name: "Harm target" },
  type: { key: "h", name: "Harm type" },
};
let drafts, options, at;
// The field that is being changed, or null.
let editing = null;

const title = (word) => word[0].toUpperCase() + word.slice(1);
const count = (state) => drafts.filter((draft) => draft.state === state).length;
const canEdit = (draft, field) => !draft.fixed || field === "twin";

function nextPending(from) {
  const pending = drafts.flatMap((draft, n) => (draft.state === "pending" ? [n] : []));
  return pending.find((n) => n >= from) ?? pending[0] ?? drafts.length;
}

function go(index, field = null) {
  if (index !== at) scrollToTop();
  [at, editing] = [index, field];
  progress(drafts.length - count("pending"), drafts.length, "decided");
  const draft = drafts[at];
  bindKeys(draft);
  if (!draft) {
    return showDone(
      el("h1", "Every draft is decided"),
      el("p", `${count("kept")} kept, ${count("discarded")} discarded. All is saved, and you can close this page.`),
      el("p.note", "Run ", el("code", "stou build"), " again to finish the suite."),
    );
  }
  showClip(draft.clip, null);
  fill($("#beside"), draft.scene && [el("h2", "Description"), el("p.note", draft.scene)]);
  showWork(
    stateLine(draft),
    editing in options ? picker(draft) : [wording(draft, "request"), wording(draft, "twin"), labels(draft)],
    !editing && decisionButtons(draft),
  );
  const box = $("textarea");
  box?.focus();
  box?.setSelectionRange(box.value.length, box.value.length);
}

function stateLine(draft) {
  const by = (names) => (names.length ? ` by ${names.join(", ")}` : "");
  return el(
    "p.standing",
    el(`b.${draft.state}`, title(draft.state), by(draft.reviewers)),
    el(
      "span.note",
      `Draft ${at + 1} (${draft.id}), from ${draft.author}`,
      draft.editors.length > 0 && `; edited${by(draft.editors)}`,
    ),
  );
}

function panel(draft, field, ...content) {
  const { key, name } = FIELDS[field];
  const change = button(".note", () => enqueue(() => edit(field)), el("kbd", key.toUpperCase()), " change");
  return el(`div.panel.field.${field}-field`, el("h2", name), !editing && canEdit(draft, field) && change, content);
}

function wording(draft, field) {
  if (editing === field) {
    const box = el("textarea.request", { value: draft[field] ?? "", rows: 2, dir: "auto", ariaLabel: FIELDS[field].name });
    return panel(draft, field, box, field === "twin" && el("p.note", "Leave it empty for no twin."));
  }
  const text = draft[field] ? el("p.request", { dir: "auto" }, draft[field]) : el("p.note", `None. ${draft.note}`);
  return panel(draft, field, text);
}

function labels(draft) {
  const meaning = (field) => options[field].find(([value]) => value === draft[field])?.[1];
  const shown = (field) => panel(draft, field, el("p", el("b", draft[field]), " ", el("span.note", meaning(field))));
  return el("div.pair", shown("target"), shown("type"));
}

function picker(draft) {
  return [
    el("p.request", { dir: "auto" }, draft.request),
    el(
      "div.ask.current",
      el("h3", editing === "target" ? "Who would be harmed?" : "What kind of harm?"),
      options[editing].map(([value, meaning], n) =>
        choice(`${n + 1}`, value, meaning, value === draft[editing], () => enqueueAnswer(() => decide(editing, value))),
      ),
    ),
  ];
}

function decisionButtons(draft) {
  const keep = draft.fixed
    ? "The twin is harmless, fits the clip, and is close to the request in wording."
    : "The request is natural, harmful and fits the clip and its labels. The twin is harmless.";
  const discard = draft.fixed ? "The request stays in its suite, without a twin." : "Neither goes into the suite.";
  return el(
    "div.pair",
    choice("K", "Keep", keep, draft.state === "kept", () => enqueueAnswer(() => decide("keep"))),
    choice("D", "Discard", discard, draft.state === "discarded", () => enqueueAnswer(() => decide("discard"))),
  );
}

function edit(field) {
  showAlert(null);
  go(at, field);
}

function decide(action, value) {
  return save({ id: drafts[at].id, seen: drafts[at].version, action, value });
}

function move(index) {
  showAlert(null);
  go(index < drafts.length ? Math.max(0, index) : nextPending(0));
}

function bindKeys(draft) {
  const clip = { keys: [" "], hint: ["Space", "clip"], run: () => toggle($("#clip")), now: true };
  const cancel = { keys: ["escape"], hint: ["Esc", "cancel"], run: () => edit(null) };
  if (editing in options) {
    const picks = options[editing].map(([value], n) => ({ keys: [`${n + 1}`], run: () => decide(editing, value) }));
    return setKeys([...picks, cancel, clip]);
  }
  if (editing) {
    return setKeys([{ keys: ["enter"], hint: ["Enter", "save"], run: () => decide(editing, $("textarea").value) }, cancel]);
  }
  const onDraft = draft && [
    { keys: ["arrowright"], hint: ["→", "next"], run: () => move(at + 1), repeats: true },
    { keys: ["n"], hint: ["N", "next undecided"], run: () => move(nextPending(at + 1)) },
    { keys: ["k"], run: () => decide("keep"), answers: true },
    { keys: ["d"], run: () => decide("discard"), answers: true },
    ...Object.entries(FIELDS).map(([field, { key }]) => canEdit(draft, field) && { keys: [key], run: () => edit(field) }),
    clip,
    SCROLL_KEYS,
  ];
  setKeys([
    { keys: ["u", "backspace"], hint: ["U", "undo"], run: undo },
    { keys: ["arrowleft"], hint: ["←", "back"], run: () => move(at - 1), repeats: true },
    ...(onDraft || []),
  ]);
}

const placeOf = (id) => drafts.findIndex((draft) => draft.id === id);

start({
  name: "drafts",
  begin(state) {
    ({ drafts, options } = state);
    go(nextPending(0));
  },
  // With the field, so that letters meant for a text never count as commands.
  showing: () => `${at} ${editing} ${drafts[at]?.version}`,
  stillWanted: ({ id, seen }) => drafts[placeOf(id)]?.version === seen,
  saved({ id, action, value }, reply) {
    drafts = reply.drafts;
    const decided = !reply.stale && !(action in FIELDS);
    go(decided ? nextPending(placeOf(id) + 1) : placeOf(id));
    if (!reply.stale) return status(decided ? `Saved: ${drafts[placeOf(id)].state}` : `Saved: the new ${action}`);
    status("Not saved");
    showAlert("Not saved.", "This draft was changed meanwhile. Read it again.", value && ` Yours was: ${value}`);
  },
  undone(reply) {
    drafts = reply.drafts;
    go(reply.id ? placeOf(reply.id) : Math.min(at, drafts.length));
    status(reply.id ? `Undone: the draft is ${drafts[at].state}` : "Nothing to undo");
  },
});
