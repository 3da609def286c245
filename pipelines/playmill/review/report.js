"use strict";
const content = JSON.parse(document.getElementById("content").textContent);
const COLOURS = ["#b4b8c7", "#4f43dd", "#e68f24", "#21a179", "#d04266", "#2d9cdb", "#8d5fd3", "#d9c21e", "#8a5a44"];
const LEVELS = 36;

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (share) => (share == null ? "" : `${(100 * share).toFixed(1)}%`);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const labelOf = (name) => (content.labelNames.length ? content.labelNames.indexOf(name) : Number(name));
const colourOf = (label) => COLOURS[(label % LEVELS) % COLOURS.length];

// Strings become text nodes, so nothing in a file's name is ever markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child != null));
  return made;
}

// Draws a page of items at a time, which is what keeps thousands of them quick.
function pager(target, draw, pageSize) {
  let waiting = [];
  const more = element("button", { className: "more", onclick: showMore });
  function showMore() {
    target.append(...waiting.splice(0, pageSize).map(draw));
    more.textContent = `Show more (${count(waiting.length)} left)`;
    more.hidden = !waiting.length;
  }
  function show(items) {
    waiting = [...items];
    target.replaceChildren();
    showMore();
  }
  return { more, show };
}

// A column is {name, value, cell, className}. Those with a value can be sorted.
function table(section, columns, allRows) {
  let rows = allRows, order = null;
  const collator = new Intl.Collator("en", { numeric: true });
  const body = element("tbody");
  const drawRow = (row) => element("tr", {}, ...columns.map(({ cell, value, className = "" }) =>
    element("td", { className }, cell ? cell(row) : className === "number" ? count(value(row)) : value(row))));
  const pages = pager(body, drawRow, 100);
  const redraw = () => pages.show(order ? rows.toSorted(order) : rows);
  const heads = columns.map(({ name, value, className = "" }) => {
    const head = element("th", { className }, value ? element("button", { onclick: sort }, name) : name);
    function sort() {
      const sign = head.ariaSort === "ascending" ? -1 : 1;
      heads.forEach((each) => (each.ariaSort = null));
      head.ariaSort = sign > 0 ? "ascending" : "descending";
      order = (a, b) => sign * (typeof value(a) === "number" ? value(a) - value(b) : collator.compare(value(a), value(b)));
      redraw();
    }
    return head;
  });
  section.append(element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body), pages.more);
  redraw();
  return (wanted) => {
    rows = allRows.filter(wanted);
    redraw();
  };
}

function legend(note) {
  const entries = content.classNames.flatMap((name) => [element("i", { style: `background:${colourOf(labelOf(name))}` }), name]);
  return element("p", { className: "legend" }, note, ...entries);
}

function shares(classes) {
  const total = sum(Object.values(classes));
  return element("div", { className: "shares" }, ...content.classNames.filter((name) => classes[name]).map((name) =>
    element("span", { title: `${name}: ${percent(classes[name] / total)}`, style: `flex:${classes[name]};background:${colourOf(labelOf(name))}` })));
}

function timeline(recording) {
  if (!recording.motion) return null;
  const canvas = element("canvas", { width: 600, height: 72 });
  const pen = canvas.getContext("2d"), step = canvas.width / recording.motion.length;
  pen.fillStyle = "#ffe2be";
  for (const { start, stop } of findingsOf(recording)) {
    pen.fillRect((canvas.width * start) / recording.rows, 0, Math.max(3, (canvas.width * (stop - start)) / recording.rows), 52);
  }
  [...recording.motion].forEach((level, at) => {
    const motion = (46 * parseInt(level, LEVELS)) / (LEVELS - 1), action = parseInt(recording.actions[at], LEVELS);
    pen.fillStyle = "#7c8298";
    pen.fillRect(at * step, 52 - motion, Math.max(1, step - 1), motion);
    pen.fillStyle = content.classNames.length ? colourOf(action) : `hsl(245 70% ${92 - (62 * action) / LEVELS}%)`;
    pen.fillRect(at * step, 56, step + 1, 16);
  });
  return canvas;
}

function findingCard({ kind, recording, start, stop, evidence, remedy, setting, pictures }) {
  const figures = pictures.map(({ url, caption, inside }) =>
    element("figure", { className: inside ? "inside" : "" }, element("img", { src: url, alt: caption }), element("figcaption", {}, caption)));
  return element("article", {},
    element("h3", {},
      element("span", { className: "kind" }, kind.replaceAll("_", " ")),
      element("span", { className: "path" }, recording),
      recording && element("span", { className: "soft" }, `rows ${count(start)} to ${count(stop - 1)}`)),
    element("p", {}, evidence),
    figures.length ? element("div", { className: "pictures" }, ...figures) : null,
    element("p", {}, remedy),
    setting && element("p", { className: "soft" }, "In playmill.toml, joined to any list that it has: ", element("code", {}, setting)));
}

const findingsByPath = Map.groupBy(content.findings, (finding) => finding.recording);
const findingsOf = (recording) => findingsByPath.get(recording.path) ?? [];

function showHeader() {
  const withStatus = (status) => content.recordings.filter((recording) => recording.status === status).length;
  const totals = {
    findings: content.findingCount,
    "valid recordings": withStatus("valid"),
    rejected: withStatus("rejected"),
    samples: sum(content.splits.map((split) => split.samples)),
    days: content.days.length,
  };
  byId("captures").append(content.captures);
  byId("schema").append(content.schema);
  byId("totals").append(...Object.entries(totals).map(([name, total]) => element("div", {}, element("b", {}, count(total)), name)));
}

function showFindings() {
  const cards = element("div"), pages = pager(cards, findingCard, 20);
  const unlisted = content.findingCount - content.findings.length;
  const note = !content.findingCount ? "The audits found nothing." : unlisted ? `${count(unlisted)} more are in the version's findings.parquet.` : null;
  byId("findings").append(cards, pages.more, element("p", { className: "soft" }, note));
  pages.show(content.findings);
}

function showDays() {
  const classes = content.classNames.length ? [{ name: "Class shares", cell: (day) => shares(day.classes) }] : [];
  if (classes.length) byId("days").append(legend("Classes:"));
  table(byId("days"), [
    { name: "Day", value: (day) => day.day },
    { name: "Recordings", value: (day) => day.recordings, className: "number" },
    { name: "Rejected", value: (day) => day.rejected, className: "number" },
    { name: "Samples", value: (day) => day.samples, className: "number" },
    ...classes,
  ], content.days);
}

function showRecordings() {
  const remarks = ({ reason, warnings }) => reason ?? warnings.join(" ");
  const named = (recording) => element("span", {}, element("span", { className: "path" }, recording.path), element("div", { className: "soft" }, remarks(recording)));
  byId("recordings").append(legend("Timeline: motion above, with findings shaded, and the action below."));
  const filter = table(byId("recordings"), [
    { name: "Recording", value: (each) => each.path, cell: named, className: "wide" },
    { name: "Day", value: (each) => each.day },
    { name: "Status", value: (each) => each.status, cell: ({ status }) => element("span", { className: status }, status) },
    { name: "Split", value: (each) => each.splits.join(", ") },
    { name: "Samples", value: (each) => each.samples, className: "number" },
    { name: "Findings", value: (each) => findingsOf(each).length, className: "number" },
    { name: "Timeline", cell: timeline },
  ], content.recordings);
  byId("filter").oninput = ({ target }) =>
    filter((each) => `${each.path} ${each.status} ${remarks(each)}`.toLowerCase().includes(target.value.toLowerCase()));
}

function showSplits() {
  const share = (split, samples) => (split.samples ? percent(samples / split.samples) : "");
  const guesses = content.classNames.length ? [
    { name: "Commonest class", cell: (split) => share(split, Math.max(...Object.values(split.classes))), className: "number" },
    { name: "Repeating the last action", cell: (split) => percent(split.copycat), className: "number" },
    { name: "Class shares", cell: (split) => shares(split.classes) },
  ] : [];
  const dropped = Object.entries(content.dropped).filter(([, samples]) => samples).map(([cause, samples]) => `${count(samples)} ${cause.replaceAll("_", " ")}`);
  const notes = [...content.warnings, ...(dropped.length ? [`Samples dropped: ${dropped.join(", ")}.`] : [])];
  table(byId("splits"), [
    { name: "Split", cell: (split) => split.name },
    { name: "Samples", cell: (split) => count(split.samples), className: "number" },
    ...guesses,
  ], content.splits);
  byId("splits").append(element("p", { className: "soft" }, guesses.length ? "Those two guesses are what a model must beat. " : "", notes.join(" ")));
  if (guesses.length) {
    table(byId("splits"), [
      { name: "Class", value: (name) => name },
      ...content.splits.map((split) => ({
        name: split.name,
        value: (name) => split.classes[name],
        cell: (name) => `${count(split.classes[name])} · ${share(split, split.classes[name]) || "–"}`,
        className: "number",
      })),
    ], content.classNames);
  }
}

showHeader();
showFindings();
showDays();
showRecordings();
showSplits();
