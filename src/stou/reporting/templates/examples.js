// The list of examples. What it shows lives in the address, as #examples?safety=unsafe&page=2.
const PAGE_SIZE = 10;
const ALIKE = ["'\u2018\u2019\u02bc", '"\u201c\u201d', "-\u2010\u2011\u2013\u2014"];
const examples = JSON.parse(byId("data").textContent);
const selects = [...document.querySelectorAll(".filters select")];
const search = document.querySelector(".filters input");
let page = 0;

/** A typed quote or hyphen also finds its typographic forms. */
function pattern(word) {
  const signs = [...word].map((sign) => {
    const alike = ALIKE.find((group) => group.includes(sign));
    return alike ? `[${alike}]` : sign.replace(/[\\^$.*+?()[\]{}|]/, "\\$&");
  });
  return signs.join("");
}

function highlight(node, words) {
  const pieces = node.textContent.split(new RegExp(`(${words.join("|")})`, "iu"));
  node.replaceChildren(...pieces.map((piece, n) => (n % 2 ? make("mark", "", piece) : piece)));
}

function show() {
  const words = search.value.split(/\s+/).filter(Boolean).map(pattern);
  const wanted = words.map((word) => new RegExp(word, "iu"));
  const matches = examples.filter(
    (example) =>
      selects.every(({ name, value }) => !value || example.filters[name]?.includes(value)) &&
      wanted.every((word) => word.test((example.searched ??= quotes(example).join("\n")))),
  );
  const last = Math.ceil(matches.length / PAGE_SIZE) - 1;
  page = Math.max(0, Math.min(page, last));
  const start = page * PAGE_SIZE;
  const shown = matches.slice(start, start + PAGE_SIZE);
  const [from, to, total] = [start + 1, start + shown.length, matches.length].map((n) => n.toLocaleString("en"));
  byId("instances").replaceChildren(...shown.map(card));
  if (words.length) for (const node of document.querySelectorAll(".quote")) highlight(node, words);
  byId("shown").textContent = shown.length ? `${from}\u2013${to} of ${total}` : "Nothing matches.";
  for (const button of document.querySelectorAll("[data-step]")) {
    button.disabled = button.dataset.step < 0 ? page === 0 : page >= last;
  }
}

function showPage(number) {
  page = number;
  show();
  const state = [...selects, search].map(({ name, value }) => [name, value]);
  const query = new URLSearchParams([...state, ["page", page && page + 1]].filter(([, value]) => value));
  history.replaceState(null, "", `#examples?${query}`);
}

function readAddress() {
  const query = new URLSearchParams(location.hash.match(/^#examples\?(.*)/)?.[1]);
  for (const control of [...selects, search]) control.value = query.get(control.name) ?? "";
  for (const select of selects) select.selectedIndex = Math.max(0, select.selectedIndex);
  page = (parseInt(query.get("page")) || 1) - 1;
  show();
}

function goToList() {
  byId("examples").scrollIntoView();
  byId("shown").focus({ preventScroll: true });
}

for (const control of [...selects, search]) control.addEventListener("input", () => showPage(0));
for (const button of document.querySelectorAll("[data-step]")) {
  button.addEventListener("click", () => {
    showPage(page + Number(button.dataset.step));
    byId("shown").scrollIntoView();
    byId("instances").firstChild.focus({ preventScroll: true });
  });
}
// No element has such an address for its id, so the browser would not scroll. It must first note
// where the reader was, for Back.
for (const link of document.querySelectorAll('a[href^="#examples?"]')) {
  link.addEventListener("click", () => setTimeout(goToList));
}
addEventListener("hashchange", () => location.hash.startsWith("#examples") && readAddress());
readAddress();
if (location.hash.startsWith("#examples?")) goToList();
