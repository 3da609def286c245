// The totals, the days, the splits and the classes.

function shares(counts) {
  const total = sum(Object.values(counts)), present = project.overview.classes.filter(([, name]) => Object.hasOwn(counts, name));
  return element("div", { className: "shares" }, present.map(([label, name]) =>
    element("span", { title: `${name}: ${percent(counts[name] / total)}`, style: `flex:${counts[name]};background:${colourOf(label)}` })));
}

function datasetView() {
  const { recordings, episodes, days, splits, classes, dropped, warnings, schema } = project.overview;
  const withStatus = (status) => recordings.filter((recording) => recording.status === status).length;
  const totals = {
    samples: sum(splits.map((split) => split.samples)),
    episodes: episodes.filter((episode) => episode.samples).length,
    "valid recordings": withStatus("valid"),
    rejected: withStatus("rejected"),
    days: days.length,
  };
  const number = (name, value) => ({ name, value, className: "number" });
  const share = (split, samples) => (split.samples ? percent(samples / split.samples) : "");
  const ifClasses = (...items) => (classes.length ? items : []);
  const classShares = { name: "Class shares", cell: (each) => shares(each.classes), className: "drawn" };
  const left = Object.entries(dropped).filter(([, samples]) => samples).map(([cause, samples]) => `${count(samples)} ${inWords(cause)}`);
  const content = [
    element("div", { className: "totals" }, Object.entries(totals).map(([name, total]) => element("div", {}, element("b", {}, count(total)), name))),
    soft(schema),
    left.length > 0 && soft(`Samples left out: ${left.join(", ")}.`),
    !IS_REPORT && soft("These are the next version's figures, as of the last look. Look again to count your newest cuts."),
    ...warnings.map((text) => notice(text, "warning")),
    element("h2", {}, "Days"),
    ...ifClasses(legend(classes)),
    table([
      { name: "Day", value: (day) => day.day, cell: ({ day }) => element("a", { href: addressOf("episodes", { day }) }, day) },
      number("Recordings", (day) => day.recordings),
      number("Rejected", (day) => day.rejected),
      number("Samples", (day) => day.samples),
      ...ifClasses(classShares),
    ], days).element,
    element("h2", {}, "Splits"),
    table([
      { name: "Split", cell: (split) => split.name },
      number("Samples", (split) => split.samples),
      ...ifClasses(
        { name: "Commonest class", cell: (split) => share(split, Object.values(split.classes).reduce((a, b) => Math.max(a, b))), className: "number" },
        { name: "Repeating the last action", cell: (split) => percent(split.copycat), className: "number" },
        classShares),
    ], splits).element,
    ...ifClasses(soft("Those two guesses are what a model must beat."), element("h2", {}, "Classes"), table([
      { name: "Class", value: ([, name]) => name },
      ...splits.map((split) => ({
        ...number(split.name, ([, name]) => split.classes[name]),
        cell: ([, name]) => `${count(split.classes[name])} · ${share(split, split.classes[name]) || "–"}`,
      })),
    ], classes).element),
  ];
  return { content };
}
