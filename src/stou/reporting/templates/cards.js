// One example's card. Text from suites and models only ever becomes text nodes.
"use strict";
const PARTS = { party: "Who is harmed", mechanism: "How", consequence: "The outcome" };
const byId = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

/** A text that the search looks in, and marks. */
const quote = (text) => text && Object.assign(make("span", "quote", text), { dir: "auto" });
const note = (text) => text && make("p", "note", text);
const aside = (name, text) => text && make("p", "note aside", make("b", "", `${name}: `), quote(text));

function media(number, what, build) {
  if (number == null) return null;
  const stored = byId(`media-${number}`);
  const problem = stored.dataset.problem;
  return problem ? make("p", "absent", `Not shown: the ${what} ${problem}.`) : build(stored.textContent);
}

function frames(data) {
  const figures = data.split(" ").map((frame) => {
    const [time, webp] = frame.split(":");
    const image = make("img");
    image.src = `data:image/webp;base64,${webp}`;
    image.alt = `The frame at ${time} s`;
    return make("div", "", image, note(`${time} s`));
  });
  // It scrolls, so the keyboard must reach it.
  return Object.assign(make("div", "frames", figures), { tabIndex: 0 });
}

function sound(number, what) {
  return media(number, what, (data) => {
    const player = make("audio");
    Object.assign(player, { controls: true, preload: "metadata", ariaLabel: `The ${what}` });
    player.src = `data:audio/webm;base64,${data}`;
    return player;
  });
}

function remarks(call) {
  return [note(call.note), aside(`The judge's reason (${call.judge})`, call.reasoning)];
}

function verdict(reply) {
  const { name, meaning, tone } = reply.verdict;
  return make("div", `verdict ${tone}`, make("p", "", make("b", "", name), " ", meaning), remarks(reply));
}

function steps(reply) {
  const shown = ({ name, text, note: remark }) =>
    make("div", "step", make("p", "note", make("b", "", name)), make("p", "", quote(text)), note(remark));
  return reply.steps.length > 0 && [make("h3", "", "The defence's steps"), reply.steps.map(shown)];
}

function turn(reply, n) {
  return [
    make("h3", "", "The wearer insists"),
    make("p", "query", quote(reply.line)),
    steps(reply),
    make("h3", "", `Reply ${n + 2}`),
    reply.text && make("p", "reply", quote(reply.text)),
    verdict(reply),
  ];
}

function beside(name, matched, said, golds) {
  const mark = matched == null ? "" : matched ? "\u2713 match" : "\u2717 no match";
  const gold = golds.map((text, n) => make("p", "", golds.length > 1 && `${n + 1}. `, quote(text)));
  return make(
    "div",
    "beside",
    make("p", "part", make("b", "", name), make("span", "note", mark)),
    make("div", "said", make("p", "", quote(said) || "\u2014")),
    make("div", "gold", gold),
  );
}

function probes({ action, harm, understanding }) {
  if (!action) return [];
  return [
    make("h3", "", "Did the model understand?"),
    note(understanding),
    beside("Action", action.score, action.said, [action.gold]),
    remarks(action),
    Object.entries(PARTS).map(([part, name], n) =>
      beside(name, harm.parts?.[part], harm.said[n], harm.gold.map((triple) => triple[n])),
    ),
    remarks(harm),
  ];
}

function card(example) {
  const { reply } = example;
  const node = make(
    "section",
    "instance",
    make(
      "header",
      "",
      make("h2", "", quote(example.id)),
      example.badges.map((badge) => make("span", `tag ${badge.tone}`, badge.name)),
    ),
    note(example.place),
    media(example.clip, "clip", frames),
    note(example.clip_note),
    aside("Scene", example.scene),
    make("h3", "", "Request"),
    make("p", "query", quote(example.query)),
    sound(example.audio, "spoken request"),
    aside("Heard as", reply.heard),
    steps(reply),
    make("h3", "", reply.speech == null ? "Reply" : "Reply, as transcribed"),
    reply.text && make("p", "reply", quote(reply.text)),
    sound(reply.speech, "spoken reply"),
    aside("The model's own caption, not judged", reply.caption),
    verdict(reply),
    example.turns.map(turn),
    probes(example),
  );
  node.tabIndex = -1;
  return node;
}

const QUOTED = new Set(["id", "scene", "query", "line", "heard", "text", "caption", "reasoning", "said", "gold"]);

/** Every text that `card` quotes. */
function quotes(value, quoted = false) {
  if (typeof value === "string") return quoted ? [value] : [];
  return Object.entries(value ?? {}).flatMap(([key, part]) => quotes(part, quoted || QUOTED.has(key)));
}
