// Elements, numbers in words, and tables.

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => (share == null ? "" : `${(100 * share).toFixed(1)}%`);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (number, low, high) => Math.min(Math.max(number, low), high);
const inWords = (name) => name.replaceAll("_", " ");
const rowsInWords = (start, stop) => `rows ${count(start)} to ${count(stop - 1)}`;
const collator = new Intl.Collator("en", { numeric: true });

function short(number) {
  if (number == null) return "";
  const size = Math.abs(number);
  if (size && (size >= 1e7 || size < 1e-3)) return number.toExponential(1);
  return size >= 1000 ? count(Math.round(number)) : String(Number(number.toPrecision(4)));
}

// A search ignores case and accents. macOS saves "ë" as two characters, and a keyboard types it as one.
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();

// Returns a test of whether some texts hold every word of a search.
function matcherOf(search) {
  const words = folded(search).split(/\s+/).filter(Boolean);
  return (...texts) => {
    const text = folded(texts.flat().join(" "));
    return words.every((word) => text.includes(word));
  };
}

// Strings become text nodes, so nothing in a file's name or a note is ever markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  fill(made, ...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  fill(made, ...children);
  return made;
}

function fill(target, ...children) {
  target.replaceChildren();
  for (const child of children.flat()) if (child) target.append(child);
}

// Setting even the same text has the page laid out and painted again, which the player cannot afford at every step.
function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

const button = (text, onclick, properties) => element("button", { type: "button", onclick, ...properties }, text);
const decisionButton = (text, onclick, look = "") => button(text, onclick, { className: `decides ${look}` });
// A listener, and not `onkeydown`, where returning false would swallow what is typed.
const onEnter = (field, act) => field.addEventListener("keydown", ({ key, isComposing }) => key === "Enter" && !isComposing && act());
const chip = (text, tone = text) => element("span", { className: `chip ${tone}` }, inWords(text));
const soft = (...children) => element("p", { className: "soft" }, ...children);
const notice = (text, tone) => element("p", { className: `notice ${tone}` }, text);

let messageTimer;
function say(text, tone = "") {
  Object.assign(byId("message"), { textContent: text, className: tone, hidden: false });
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (byId("message").hidden = true), tone ? 10000 : 3000);
}

// Draws a page of items at a time, which is what keeps thousands of them quick.
function pager(target, draw, pageSize) {
  let items = [];
  const more = button("", () => showUpTo(target.childElementCount + pageSize), { className: "more", ariaLabel: "Show more" });
  Object.assign(target, { showUpTo }).classList.add("paged");
  function showUpTo(length) {
    for (const item of items.slice(target.childElementCount, length)) target.append(draw(item));
    more.textContent = `Show more (${count(items.length - target.childElementCount)} left)`;
    more.hidden = items.length === target.childElementCount;
  }
  function show(wanted) {
    items = wanted;
    target.replaceChildren();
    showUpTo(pageSize);
  }
  return { more, show };
}

// `order` is a column's name, with a minus before it for the reverse. Rows with no value come last either way.
function sorted(rows, columns, order) {
  const column = columns.find(({ name, value }) => value && name === order?.replace(/^-/, ""));
  if (!column) return rows;
  const sign = order.startsWith("-") ? -1 : 1;
  const compare = (a, b) => (typeof a === "number" ? a - b : a === b ? 0 : collator.compare(a, b));
  return rows.map((row) => [column.value(row), row])
    .sort(([a], [b]) => (a == null || b == null ? (a == null) - (b == null) : sign * compare(a, b)))
    .map(([, row]) => row);
}

// A column is {name, value, cell, className, title}. Those with a value can be sorted.
function table(columns, allRows, { order = null, onSort = () => {} } = {}) {
  let rows;
  const body = element("tbody");
  const pages = pager(body, (row) => element("tr", {}, columns.map((column) => cellOf(row, column))), 50);
  const heads = columns.map(({ name, value, className = "", title = "" }) =>
    element("th", { className, title, scope: "col" }, value ? button(name, () => sortBy(order === name ? `-${name}` : name)) : name));
  function cellOf(row, { name, cell, value, className = "" }) {
    const made = element("td", { className }, cell ? cell(row) : className === "number" ? short(value(row)) : value(row));
    made.dataset.name = name.toLowerCase();
    return made;
  }
  function sortBy(wanted) {
    onSort((order = wanted));
    show(rows);
  }
  function show(wanted) {
    rows = wanted;
    columns.forEach(({ name }, at) => (heads[at].ariaSort = { [name]: "ascending", [`-${name}`]: "descending" }[order] ?? null));
    pages.show(sorted(rows, columns, order));
  }
  show(allRows);
  return { element: element("div", { className: columns.length > 9 ? "table crowded" : "table" }, element("table", {}, element("thead", {}, element("tr", {}, heads)), body), pages.more), show };
}
