// Draws a stretch of a recording: a track for each named thing, over one axis of rows.

const NO_CLASS = -1;
const GOLDEN_ANGLE = 137.508;

// Each label has a colour of its own, however many there are, and neighbours are far apart.
function colourOf(label) {
  return label === NO_CLASS ? "#8b8f9e" : `oklch(${[62, 77, 69][label % 3]}% 0.15 ${(280 + label * GOLDEN_ANGLE) % 360})`;
}

function legend(classes) {
  return element("div", { className: "legend" }, classes.map(([label, name]) =>
    element("span", {}, element("i", { style: `background:${colourOf(label)}` }), name)));
}

// It is a unit wide for each bin and 100 high, and stretches to any size.
function drawing(bins, paths) {
  return shape("svg", { viewBox: `0 0 ${bins} 100`, preserveAspectRatio: "none" }, paths.map((path) => shape("path", path)));
}

const bar = (at, top, bottom) => `M${at} ${top.toFixed(1)}h1V${bottom.toFixed(1)}h-1z`;
const eachKnown = (values, draw) => values.map((value, at) => (value == null ? "" : draw(value, at))).join("");

function drawTrack({ button: isButton, span: [least, most], low, mean, high }, isBrief) {
  const bins = mean.length;
  if (isButton) return drawing(bins, [{ d: eachKnown(mean, (share, at) => bar(at, 100 - 100 * share, 100)) }]);
  if (isBrief) {
    const largest = Math.max(...mean.map(Math.abs)) || 1, base = least < 0 ? 50 : 100;
    return drawing(bins, [{ d: eachKnown(mean, (value, at) => bar(at, base - (base * value) / largest, base)) }]);
  }
  const y = (value) => (most > least ? 94 - (88 * (value - least)) / (most - least) : 50);
  return drawing(bins, [
    { class: "zero", d: least < 0 && most > 0 ? `M0 ${y(0)}h${bins}` : "" },
    { class: "range", d: eachKnown(low ?? [], (value, at) => bar(at, y(high[at]), y(value))) },
    { class: "line", d: eachKnown(mean, (value, at) => `${mean[at - 1] == null ? "M" : "L"}${at} ${y(value).toFixed(1)}h1`) },
  ]);
}

// A bin is stacked by the shares of its rows. Rows with no action leave a gap.
function drawClasses({ names, bins }) {
  const paths = new Map(names.map(([label]) => [label, ""]));
  bins.forEach((shares, at) => {
    let bottom = 100;
    for (const [label, share] of shares) paths.set(label, paths.get(label) + bar(at, bottom, (bottom -= 100 * share)));
  });
  return drawing(bins.length, [...paths].map(([label, d]) => ({ d, style: `fill:${colourOf(label)}`, "shape-rendering": "crispEdges" })));
}

class Timeline {
  constructor({ start, stop, classes, tracks, missing }, { isBrief = false, hidesUnused = false } = {}) {
    Object.assign(this, { start, stop, marks: element("span"), values: tracks.map(() => element("output")), className: element("output") });
    this.controlCount = tracks.filter(({ group }) => group === "controls").length;
    this.missing = missing.map(([start, stop]) => ({ start, stop, tone: "missing", title: "left out" }));
    const track = (className, name, output, drawn, scale = []) => element("div", { className: `track ${className}`, title: name },
      element("div", { className: "name" }, element("span", {}, name), output),
      drawn,
      element("div", { className: "scale" }, scale.map((value) => element("span", {}, short(value)))));
    const rows = tracks.map((each, at) => track(
      each.group + (each.button ? " thin" : ""), each.name, this.values[at], drawTrack(each, isBrief),
      each.button ? [] : [...new Set(each.span)].reverse()));
    if (hidesUnused) tracks.forEach(({ button: isButton, mean }, at) => (rows[at].hidden = isButton && !mean.some(Boolean)));
    const classRow = classes && track("classes controls", "action", this.className, drawClasses(classes));
    this.over = element("div", { className: "over" }, this.marks);
    this.element = element("div", {},
      element("div", { className: isBrief ? "timeline brief" : "timeline" },
        isBrief ? [...rows, classRow] : [track("ruler", "row", null, this.ticks()), classRow, ...rows], this.over),
      classes && !isBrief && legend(classes.names));
  }

  share(row) {
    return `${(100 * (row - this.start)) / (this.stop - this.start)}%`;
  }

  rowAt(x) {
    const { left, width } = this.over.getBoundingClientRect();
    return clamp(Math.floor(this.start + ((x - left) / width) * (this.stop - this.start)), this.start, this.stop - 1);
  }

  ticks() {
    const rough = Math.max(1, (this.stop - this.start) / 6), power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((times) => times * power >= rough), ticks = [];
    for (let row = Math.ceil(this.start / step) * step; row < this.stop - step / 2; row += step) {
      ticks.push(element("span", { style: `left:${this.share(row)}` }, count(row)));
    }
    return element("div", { className: "ticks" }, ticks);
  }

  shade(marks) {
    fill(this.marks, [...this.missing, ...marks].filter(({ start, stop }) => overlaps(this, start, stop)).map(({ start, stop, tone, title = "" }) =>
      element("div", { className: tone, title, style: `left:${this.share(start)};width:${this.share(this.start + stop - start)}` })));
    return this;
  }

  // A screen recording's controls come first, and have values of their own, which follow a nudge.
  showStep({ row, values, controls, class: className }) {
    this.cursor ??= this.over.appendChild(element("div", { className: "cursor" }));
    this.cursor.style.left = this.share(row + 0.5);
    setText(this.className, className ?? "");
    values.forEach((value, at) => setText(this.values[at], short(controls && at < this.controlCount ? controls.values?.[at] : value)));
  }
}
