// The list of episodes. Its filters and order are in the address, so that Back and a bookmark restore them.

const lengthOf = (episode) => episode.stop - episode.start;
const kindsOf = (episode) => [...new Set(openFindingsOf(episode).map((finding) => finding.kind))];
const remarksOf = ({ recording }) => recording.reason ?? recording.warnings.join(" ");
// A long episode is dealt to the splits in parts, which are listed one after another with the same episode number.
const isPart = (episode) => episode.recording.longEpisodes.has(episode.episode);
const placeInFile = (episode) => (isPart(episode) ? rowsInWords(episode.start, episode.stop) : `episode ${episode.episode}`);
const nameOf = (episode) => episode.recording.path + (episode.recording.episodes.length > 1 ? ` · ${placeInFile(episode)}` : "");
const notesOf = (episode) => editsOf(episode).map(({ edit }) => edit.note).filter(Boolean).join(" · ");
let listAddress = "#episodes";

// Each filter gives the values by which an episode can be chosen.
const CHOICES = {
  day: (episode) => [episode.recording.day],
  task: tasksOf,
  label: labelsOf,
  split: (episode) => [episode.split],
  verdict: (episode) => [verdictOf(episode)],
  finding: (episode) => (kindsOf(episode).length ? ["some", ...kindsOf(episode)] : ["none"]),
};
// A range compares the number that the list shows, so that "at most 0.30" keeps every episode listed as 0.30.
const RANGES = {
  length: lengthOf,
  return: (episode) => (episode.return == null ? NaN : Number(short(episode.return).replaceAll(",", ""))),
  score: (episode) => (episode.score == null ? NaN : Number(twoPlaces(episode.score))),
};

// An episode's score and action statistics: each one's key, name, meaning and spelling.
const twoPlaces = (number) => (number == null ? "" : number.toFixed(2).replace("-0.00", "0.00"));
const wholePercent = (share) => (share == null ? "" : `${Math.round(100 * share)}%`);
const STATISTICS = [
  ["score", "Score", "How well the rest of the data predicts its actions: at most 1, and 0 by chance", twoPlaces],
  ["idle_share", "Idle", "The share of its samples with no input", wholePercent],
  ["action_changes", "Changes", "The share of its samples whose action differs from the step before", wholePercent],
  ["action_entropy", "Entropy", "How varied its actions are, in bits", twoPlaces],
];

function episodeColumns() {
  const has = (key) => project.overview.episodes.some((episode) => episode[key] != null && episode[key] !== "");
  const named = (episode) => [
    pathLink(episode.recording.path, episode.start, nameOf(episode)),
    element("div", { className: "soft" }, [notesOf(episode), remarksOf(episode)].filter(Boolean).join(" · ")),
    labelsOf(episode).flatMap((text) => [labelChip(text), " "]),
    guessButton(episode.recording),
  ].flat();
  return [
    { name: "Episode", value: nameOf, cell: named, className: "text" },
    { name: "Day", value: (episode) => episode.recording.day, className: "fixed" },
    (has("task") || project.decisions.edits.some(({ edit }) => edit.columns?.task)) && { name: "Task", value: (episode) => tasksOf(episode).join(" · "), className: "text" },
    { name: "Split", value: (episode) => episode.split || null },
    { name: "Length", value: lengthOf, className: "number" },
    has("return") && { name: "Return", value: (episode) => episode.return, className: "number" },
    ...STATISTICS.filter(([key]) => has(key)).map(([key, name, title, spell]) =>
      ({ name, title, value: (episode) => episode[key], cell: (episode) => spell(episode[key]), className: "number" })),
    { name: "Verdict", value: verdictOf, cell: (episode) => (verdictOf(episode) === "valid" ? "valid" : chip(verdictOf(episode))) },
    {
      name: "Findings",
      value: (episode) => -sum(openFindingsOf(episode).map((finding) => finding.rows)),
      cell: (episode) => kindsOf(episode).flatMap((kind) => [chip(kind, "finding"), " "]),
    },
    { name: "Motion and actions", cell: strip, className: "drawn" },
  ].filter(Boolean);
}

// Only the strips that come into sight are asked for.
const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    inSight.unobserve(target);
    target.onSeen();
  }
}, { rootMargin: "400px" });

function whenSeen(draw) {
  const place = element("div", { style: "min-height:30px", onSeen: async () => fill(place, await draw()) });
  inSight.observe(place);
  return place;
}

function strip(episode) {
  const { recording: { session }, start, stop } = episode;
  return session && whenSeen(async () => {
    const answer = await ask("strip", { session, start, stop });
    return answer && new Timeline(answer, { isBrief: true }).shade(marksOf(episode)).element;
  });
}

function chosenEpisodes(parameters) {
  const search = parameters.get("text"), matches = matcherOf(search ?? "");
  const isFound = (episode) => matches(
    nameOf(episode), remarksOf(episode), notesOf(episode), kindsOf(episode).map(inWords), kindsOf(episode),
    episode.recording.day, tasksOf(episode), labelsOf(episode), episode.split, verdictOf(episode));
  const tests = search ? [isFound] : [];
  for (const [key, wanted] of parameters) {
    const [, end, name] = key.match(/^(least-|most-)?(.*)$/s);
    if (!end && Object.hasOwn(CHOICES, name)) tests.push((episode) => CHOICES[name](episode).includes(wanted));
    if (end && Object.hasOwn(RANGES, name)) tests.push((episode) => (RANGES[name](episode) - wanted) * (end === "least-" ? 1 : -1) >= 0);
  }
  return project.overview.episodes.filter((episode) => tests.every((test) => test(episode)));
}

// In the order in which the list last showed them.
function listedEpisodes() {
  const parameters = new URLSearchParams(listAddress.split("?")[1]);
  return sorted(chosenEpisodes(parameters), episodeColumns(), parameters.get("order"));
}

function episodesView(parameters) {
  const { episodes, classes } = project.overview, total = soft(), bulk = !IS_REPORT && new BulkPanel();
  const list = table(episodeColumns(), [], { order: parameters.get("order"), onSort: (order) => set("order", order) });
  function set(key, value) {
    if (value) parameters.set(key, value);
    else parameters.delete(key);
    history.replaceState(null, "", (listAddress = addressOf("episodes", parameters)));
  }
  function show() {
    const chosen = chosenEpisodes(parameters);
    total.textContent = `${count(chosen.length)} of ${counted(episodes.length, "episode")}, ${counted(sum(chosen.map(lengthOf)), "row")}`;
    list.show(chosen);
    if (bulk) bulk.show(chosen, [...parameters.keys()].every((key) => key === "day" || key === "order") && parameters.get("day"));
  }
  function field(tag, key, properties, ...children) {
    const made = element(tag, { autocomplete: "off", oninput: () => (set(key, made.value), show()), ...properties }, ...children);
    made.value = parameters.get(key) ?? "";
    return made;
  }
  function choice([key, choicesOf]) {
    const values = [...new Set([...episodes.flatMap(choicesOf), parameters.get(key)])].filter(Boolean).sort(collator.compare);
    const options = values.map((value) => new Option(key === "finding" ? inWords(value) : value, value));
    return values.length > 0 && element("label", {}, key, field("select", key, { ariaLabel: key }, new Option("any", ""), options));
  }
  function range([key, valueOf]) {
    const end = (which) => field("input", `${which}-${key}`, { type: "number", step: "any", placeholder: which, ariaLabel: `${which} ${key}` });
    return episodes.some((episode) => !Number.isNaN(valueOf(episode))) && element("label", {}, key, end("least"), end("most"));
  }
  listAddress = addressOf("episodes", parameters);
  show();
  return {
    // A label may add a column or a filter.
    isStale: () => true,
    content: [
      element("div", { className: "row filters" },
        field("input", "text", { type: "search", placeholder: "Search paths, findings, labels, reasons and notes", ariaLabel: "Search" }),
        Object.entries(CHOICES).map(choice),
        Object.entries(RANGES).map(range)),
      total,
      bulk?.element,
      classes.length > 0 && legend(classes),
      list.element,
    ],
  };
}
