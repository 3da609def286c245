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
  task: (episode) => [episode.task],
  split: (episode) => [episode.split],
  verdict: (episode) => [verdictOf(episode)],
  finding: (episode) => (kindsOf(episode).length ? ["some", ...kindsOf(episode)] : ["none"]),
};
const RANGES = { length: lengthOf, return: (episode) => episode.return ?? NaN };

function episodeColumns() {
  const has = (key) => project.overview.episodes.some((episode) => episode[key] != null && episode[key] !== "");
  const named = (episode) => [
    pathLink(episode.recording.path, episode.start, nameOf(episode)),
    element("div", { className: "soft" }, [notesOf(episode), remarksOf(episode)].filter(Boolean).join(" · ")),
    guessButton(episode.recording),
  ];
  return [
    { name: "Episode", value: nameOf, cell: named, className: "text" },
    { name: "Day", value: (episode) => episode.recording.day, className: "fixed" },
    has("task") && { name: "Task", value: (episode) => episode.task, className: "text" },
    { name: "Split", value: (episode) => episode.split || null },
    { name: "Length", value: lengthOf, className: "number" },
    has("return") && { name: "Return", value: (episode) => episode.return, className: "number" },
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
  const words = (parameters.get("text") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = (episode) => [
    nameOf(episode), remarksOf(episode), notesOf(episode), inWords(kindsOf(episode).join(" ")), kindsOf(episode),
    episode.recording.day, episode.task, episode.split, verdictOf(episode),
  ].join(" ").toLowerCase();
  const hasWords = (text) => words.every((word) => text.includes(word));
  const tests = words.length ? [(episode) => hasWords(textOf(episode))] : [];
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
  const { episodes, classes } = project.overview, total = soft();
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
  }
  function field(tag, key, properties, ...children) {
    const made = element(tag, { autocomplete: "off", oninput: () => (set(key, made.value), show()), ...properties }, ...children);
    made.value = parameters.get(key) ?? "";
    return made;
  }
  function choice([key, valuesOf]) {
    const values = [...new Set([...episodes.flatMap(valuesOf), parameters.get(key)])].filter(Boolean).sort(collator.compare);
    const options = values.map((value) => new Option(key === "finding" ? inWords(value) : value, value));
    return values.length > 0 && element("label", {}, key, field("select", key, { ariaLabel: key }, new Option("any", ""), options));
  }
  function range([key, valueOf]) {
    const end = (which) => field("input", `${which}-${key}`, { type: "number", step: "any", placeholder: which, ariaLabel: `${which} ${key}` });
    return episodes.some((episode) => valueOf(episode) != null) && element("label", {}, key, end("least"), end("most"));
  }
  listAddress = addressOf("episodes", parameters);
  show();
  return {
    onDecisions: show,
    content: [
      element("div", { className: "row filters" },
        field("input", "text", { type: "search", placeholder: "Search paths, findings, reasons and notes", ariaLabel: "Search" }),
        Object.entries(CHOICES).map(choice),
        Object.entries(RANGES).map(range)),
      total,
      classes.length > 0 && legend(classes),
      list.element,
    ],
  };
}
