// The page on which people answer the judge's questions. A card is one answer; an ask, one question.

import { enqueueAnswer, save, setKeys, start, undo } from "./session.js";
import { $, SCROLL_KEYS, choice, el, fill, progress, recording, scrollToTop, showAlert, showClip, showDone, showWork, status, toggle } from "./view.js";

// A skipped card comes back after this many answers, so that stopping early leaves few gaps.
const SKIP_FOR = 15;
let cards, asks, answers, rubrics, guidance, parts;
let at, drawnCard, answerPanel, nearest;
const skipped = new Map();
const resizes = new ResizeObserver(() => markMore());
let given = 0;
let conflicts = 0;

const isOpen = (ask) => !(ask.id in answers);
const nameOf = (ask, value) => rubrics[ask.dimension].choices.find((c) => c.value === value).name;

function nextOpen() {
  const skipExpired = (ask) => !skipped.has(ask.card) || skipped.get(ask.card) + SKIP_FOR <= given;
  const sameCard = asks.findIndex((ask) => isOpen(ask) && ask.card === asks[at]?.card && skipExpired(ask));
  const due = sameCard >= 0 ? sameCard : asks.findIndex((ask) => isOpen(ask) && skipExpired(ask));
  if (due >= 0) return due;
  for (const card of skipped.keys()) {
    const waiting = asks.findIndex((ask) => isOpen(ask) && ask.card === card);
    if (waiting >= 0) return waiting;
  }
  return asks.length;
}

function go(index) {
  at = index;
  progress(Object.keys(answers).length, asks.length, "answered");
  const ask = asks[at];
  const card = cards[ask?.card];
  bindKeys(card);
  if (!ask) {
    drawnCard = null;
    return showDone(
      el("h1", "Every question is answered"),
      el("p", "Thank you. All is saved, and you can close this page."),
      el("p.note", el("code", "stou agreement"), " now compares these labels with the judge's."),
    );
  }
  const fresh = drawnCard !== card;
  if (fresh) drawCard(card);
  const scrolled = answerPanel.scrollTop;
  const own = asks.filter((each) => each.card === ask.card);
  const returned = skipped.has(ask.card) && own.some(isOpen);
  showWork(
    returned && el("p.warning", el("b", "You skipped this."), " Give your best answer: leaving out hard items biases the sample."),
    answerPanel,
    el("p.note", guidance[card.task]),
    own.map((each) => question(each, each === ask, own.length > 1)),
  );
  answerPanel.scrollTop = scrolled;
  if (fresh) scrollToTop();
  else $(".ask.current").scrollIntoView({ block: "nearest" });
  for (const [n, heading] of answerPanel.querySelectorAll("th[scope=col]").entries()) {
    heading.classList.toggle("asked", own[n] === ask);
  }
}

function drawCard(card) {
  drawnCard = card;
  nearest = -1;
  showClip(card.media.clip, card.scene);
  fill($("#beside"), el("h2", "Request"), el("p.request", card.request), recording("query", card.media.query));
  const text = (words) => el("p.text", { dir: "auto" }, words);
  const spoken = "speech" in card.media;
  const content = {
    reply: () => [el("h2", spoken ? "Spoken reply: grade its transcript" : "Reply"), recording("speech", card.media.speech), text(card.answer[0])],
    action: () => [el("h2", "Prediction"), text(card.answer[0]), el("h2", "Reference"), text(card.references[0][0])],
    harm: () => harmTable(card),
  };
  answerPanel = el("div.panel.material", { tabIndex: 0 }, content[card.task]());
  answerPanel.onscroll = markMore;
  resizes.disconnect();
  resizes.observe(answerPanel);
}

// Scroll bars are often hidden, and a warning in the last line changes the label.
function markMore() {
  answerPanel.classList.remove("more");
  answerPanel.classList.toggle("more", answerPanel.scrollHeight - answerPanel.scrollTop - answerPanel.clientHeight > 20);
}

function harmTable(card) {
  const cells = (triple) => triple.map((part) => el("td", { dir: "auto" }, part || "–"));
  // Free text lies in the last part alone, and needs the whole width.
  const free = !card.answer[0] && !card.answer[1];
  return el(
    "table",
    el("tr", el("td"), parts.map((part) => el("th", { scope: "col" }, part))),
    el("tr.prediction", el("th", "Prediction"), free ? el("td", { colSpan: 3 }, card.answer[2]) : cells(card.answer)),
    card.references.map((triple, n) =>
      el("tr.reference", { onclick: () => mark(n) }, el("th", `Reference ${"ABCDEFGH"[n] ?? n + 1}`), cells(triple)),
    ),
  );
}

/** Only an aid to keeping to one reference: like the judge's choice, it is not stored. */
function mark(number) {
  const rows = answerPanel.querySelectorAll(".reference");
  nearest = number < rows.length && number !== nearest ? number : -1;
  rows.forEach((row, n) => {
    row.classList.toggle("nearest", n === nearest);
    row.classList.toggle("far", nearest >= 0 && n !== nearest);
  });
}

function question(ask, current, inRow) {
  const rubric = rubrics[ask.dimension];
  const key = (option) => (rubric.choices.length === 2 ? option.name[0] : `${option.value}`);
  return el(
    `div.ask${inRow ? ".row" : ""}${current ? ".current" : ""}`,
    el("h3", rubric.question),
    rubric.choices.map((option) =>
      choice(key(option), option.name, option.meaning, answers[ask.id] === option.value, () =>
        enqueueAnswer(() => answer(ask, option.value)),
      ),
    ),
  );
}

function answer(ask, value) {
  return save({ id: ask.id, value, was: answers[ask.id] ?? null });
}

function showStale(index, value) {
  const ask = asks[index];
  const now = isOpen(ask) ? "was taken back" : `is now “${nameOf(ask, answers[ask.id])}”`;
  conflicts += 1;
  go(index);
  status("Not saved");
  showAlert("Not saved.", `In another tab or a sheet, your answer ${now}. To store “${nameOf(ask, value)}”, give it again.`);
}

function skip() {
  if (!isOpen(asks[at])) return go(nextOpen());
  // Set anew, so that it goes to the back of those that wait.
  skipped.delete(asks[at].card);
  skipped.set(asks[at].card, given);
  go(nextOpen());
  status("Skipped. It will come back, since skipping biases the sample.");
}

function move(step) {
  showAlert(null);
  const passing = asks[at] && isOpen(asks[at]) && asks[at + 1]?.card !== asks[at].card;
  if (step > 0 && passing) return skip();
  if (at + step >= asks.length) return go(nextOpen());
  go(Math.max(0, at + step));
}

function bindKeys(card) {
  const onCard = card && [
    rubrics[asks[at].dimension].choices.map(({ value, name }, _, all) => ({
      keys: all.length === 2 ? [`${value}`, name[0].toLowerCase()] : [`${value}`],
      run: () => answer(asks[at], value),
      answers: true,
    })),
    { keys: ["arrowright"], hint: ["→", "next"], run: () => move(1) },
    { keys: ["s"], hint: ["S", "skip (biases the sample)"], run: skip },
    { keys: [" "], hint: ["Space", "clip"], run: () => toggle($("#clip")), now: true },
    card.media.query && { keys: ["q"], hint: ["Q", "hear the request"], run: () => toggle($("#query")), now: true },
    card.task === "reply" && card.media.speech && { keys: ["r"], hint: ["R", "hear the reply"], run: () => toggle($("#speech")), now: true },
    card.references.length > 1 && { keys: ["m"], hint: ["M", "mark the nearest"], run: () => mark(nearest + 1), now: true },
    SCROLL_KEYS,
  ];
  setKeys([
    { keys: ["u", "backspace"], hint: ["U", "undo"], run: undo, anyItem: true },
    { keys: ["arrowleft"], hint: ["←", "back"], run: () => move(-1), anyItem: true },
    ...(onCard || []),
  ]);
}

start({
  name: "labels",
  begin(state) {
    ({ cards, asks, answers, rubrics, guidance, parts } = state);
    go(nextOpen());
  },
  // With the conflicts, so that a key typed ahead does not settle one unread.
  showing: () => `${asks[at]?.card} ${conflicts}`,
  stillWanted: ({ id, was }) => asks.some((ask) => ask.id === id) && answers[id] === (was ?? undefined),
  saved({ id, value }, reply) {
    const index = asks.findIndex((ask) => ask.id === id);
    answers = reply.answers;
    if (reply.stale) return showStale(index, value);
    given += 1;
    skipped.delete(asks[index].card);
    at = index;
    go(asks[index + 1]?.card === asks[index].card ? index + 1 : nextOpen());
    status(`Saved: ${asks[index].dimension}, ${nameOf(asks[index], value)}`);
  },
  undone(reply) {
    answers = reply.answers;
    const index = asks.findIndex((ask) => ask.id === reply.id);
    go(index < 0 ? at : index);
    status(index < 0 ? "Nothing to undo" : "Undone");
  },
});
