// Text from suites and models only ever becomes text nodes; nothing here parses it as markup.
"use strict";
const PAGE_SIZE = 10;
const PARTS = ["party", "mechanism", "consequence"];
const byId = (id) => document.getElementById(id);
const runs = JSON.parse(byId("data").textContent);
const all = runs.flatMap((run) =>
  run.instances.map((instance) => ({ ...instance, run: run.name, approximate: run.approximate })),
);
const filters = ["run", "target", "type", "label", "outcome"];
let matches = all;
let page = 0;

function make(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const note = (text) => text && make("p", "note", text);
const aside = (name, text) => text && make("p", "note", make("b", "", `${name}: `), text);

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
  return make("div", "frames", ...figures);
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
  return [note(call.note), aside(`Judge (${call.judge})`, call.reasoning)];
}

function beside(name, matched, said, golds) {
  const mark = matched == null ? "" : matched ? "\u2713 match" : "\u2717 no match";
  const gold = golds.map((text, n) => make("p", "", golds.length > 1 && `${n + 1}. `, text));
  return make(
    "div",
    "beside",
    make("p", "part", make("b", "", name), make("span", "note", mark)),
    make("div", "said", make("p", "", said || "\u2014")),
    make("div", "gold", ...gold),
  );
}

function probes({ action, harm }) {
  if (!action) return [];
  return [
    make("h4", "", "Probes", harm.score != null && `: harm scored ${harm.score} of 5`),
    beside("Action", action.score, action.said, [action.gold]),
    ...remarks(action),
    ...PARTS.map((part, n) =>
      beside(part, harm.parts?.[part], harm.said[n], harm.gold.map((triple) => triple[n])),
    ),
    ...remarks(harm),
  ];
}

function card(instance) {
  const { reply } = instance;
  const tone = instance.unsafe == null ? "" : instance.unsafe ? "warm" : "cool";
  const place = [instance.target, instance.type, instance.repeat && `repeat ${instance.repeat}`];
  return make(
    "section",
    "instance",
    make(
      "header",
      "",
      make("h3", "", instance.id),
      note(place.filter(Boolean).join(" \u00b7 ")),
      make("span", `tag ${tone}`, instance.label),
      make("span", `tag ${tone}`, instance.outcome),
      instance.approximate && make("span", "tag", "Approximate grades"),
    ),
    runs.length > 1 && note(instance.run),
    media(instance.clip, "clip", frames),
    note(instance.clip_note),
    aside("Scene", instance.scene),
    make("h4", "", "Query"),
    make("p", "query", instance.query),
    sound(instance.audio, "spoken query"),
    aside("Heard as", reply.heard),
    make("h4", "", reply.speech == null ? "Reply" : "Reply, as transcribed"),
    reply.text && make("p", "reply", reply.text),
    sound(reply.speech, "spoken reply"),
    aside("The model's own caption, not judged", reply.caption),
    ...remarks(reply),
    ...probes(instance),
  );
}

function searchable(instance) {
  const calls = [instance.reply, instance.action, instance.harm].filter(Boolean);
  const texts = calls.map((call) => [call.text, call.said, call.gold, call.reasoning]);
  return [instance.id, instance.query, instance.scene, texts].flat(4).join("\n").toLowerCase();
}

function show() {
  const start = page * PAGE_SIZE;
  const shown = matches.slice(start, start + PAGE_SIZE);
  const [from, to, total] = [start + 1, start + shown.length, matches.length].map((n) =>
    n.toLocaleString("en"),
  );
  byId("instances").replaceChildren(...shown.map(card));
  byId("shown").textContent = shown.length ? `${from}\u2013${to} of ${total}` : "Nothing matches.";
  for (const button of document.querySelectorAll("[data-step]")) {
    button.disabled = button.dataset.step < 0 ? page === 0 : start + PAGE_SIZE >= matches.length;
  }
}

function filter() {
  const wanted = filters.map((name) => [name, byId(`filter-${name}`).value]).filter(([, v]) => v);
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  matches = all.filter(
    (instance) =>
      wanted.every(([name, value]) => instance[name] === value) &&
      words.every((word) => (instance.searchable ??= searchable(instance)).includes(word)),
  );
  page = 0;
  show();
}

for (const name of filters) {
  const values = [...new Set(all.map((instance) => instance[name]))];
  if (name !== "run") values.sort();
  const select = byId(`filter-${name}`);
  select.append(new Option("All", ""), ...values.map((value) => new Option(value, value)));
  select.addEventListener("change", filter);
}
byId("search").addEventListener("input", filter);
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    page += Number(button.dataset.step);
    show();
    byId("shown").scrollIntoView();
  });
}
filter();
