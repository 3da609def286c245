// Single moments, as a grid of pictures: the most surprising ones, and those that are like a chosen one.

const FIRST_FOUND = 24, MOST_FOUND = 1000;
const episodeAt = (recording, row) => recording.episodes.find((episode) => row < episode.stop) ?? recording.episodes.at(-1);
const similarAddress = (recording, row, by = similarBy) => addressOf("similar", { recording, row, ...(by && { by }) });
const isCutAt = (recording, row) => covers(cutsOf(episodeAt(recording, row)), row, row + 1);
// The vector that was last chosen, or "" for the built-in descriptor.
let similarBy = "";

function momentCard({ recording: path, row }, fact, canSearch = !IS_REPORT) {
  const recording = project.overview.byPath.get(path), name = `${nameOf(episodeAt(recording, row))} · row ${count(row)}`;
  const picture = whenSeen(async () => {
    const answer = await ask("moment", { session: recording.session, start: row, stop: row + 1 });
    if (!answer) return null;
    const drawn = answer.url ? element("img", { src: answer.url, alt: "" })
      : new Timeline(answer.timeline, { isBrief: true }).shade([{ start: row, stop: row + 1, tone: "selected" }]).element;
    return [Object.assign(pathLink(path, row, drawn), { tabIndex: -1, ariaHidden: true }), element("div", { className: "path" }, answer.action)];
  });
  return element("article", { className: "moment" }, picture, pathLink(path, row, name),
    element("div", { className: "row soft" }, fact, isCutAt(recording, row) && chip("cut"),
      canSearch && element("a", { className: "spread", href: similarAddress(path, row) }, "More like this")));
}

function surprisesView() {
  const cards = element("div", { className: "moments" }), pages = pager(cards, (each) => momentCard(each, `score ${short(each.score)}`), FIRST_FOUND);
  const show = () => pages.show(project.overview.surprises.filter(({ recording, row }) => !isCutAt(project.overview.byPath.get(recording), row)));
  const text = project.overview.surprises.length
    ? "The actions that the rest of the data predicts worst, the worst first, and at most three from an episode. They may be slips, or rare skill."
    : "No step has a score yet, since there is too little data to learn from.";
  show();
  return { onDecisions: show, content: [soft(text), cards, pages.more] };
}

// The answers are kept, so that Back finds the grid as it was left. They last until the page looks again.
const searches = { look: null, found: new Map(), columns: null };

function similarView(parameters) {
  const recording = project.overview.byPath.get(parameters.get("recording")), row = Math.floor(Number(parameters.get("row"))) || 0;
  if (IS_REPORT || !recording?.session) return { content: [notice("There is no such recording to search from.", "warning")] };
  if (searches.look !== project.decisions.look) Object.assign(searches, { look: project.decisions.look, found: new Map(), columns: null });
  const by = (similarBy = parameters.get("by") ?? ""), key = similarAddress(recording.path, row), { found } = searches;
  const asked = element("div", { className: "moments" }), cards = element("div", { className: "moments found" }), news = element("div", { role: "status" });
  const menu = element("select", { ariaLabel: "Compare by", onchange: () => location.replace(similarAddress(recording.path, row, menu.value)) });
  const more = button("Find more", () => search(Math.min(2 * found.get(key).wanted, MOST_FOUND)), { className: "more", hidden: true });
  function showMenu() {
    const names = new Set([...(searches.columns ?? []), by].filter(Boolean));
    fill(menu, new Option("built-in descriptor", ""), [...names].map((name) => new Option(name, name, false, name === by)));
  }
  function show() {
    fill(asked, momentCard({ recording: recording.path, row }, "the chosen moment", false));
    if (!found.has(key)) return;
    const { moments, wanted } = found.get(key);
    fill(news, soft(moments.length ? `${counted(moments.length, "moment")} in other episodes of the current version, the nearest first.` : "No other episode has a moment to compare."));
    fill(cards, moments.map((each) => momentCard(each, `distance ${short(each.distance)}`)));
    more.hidden = moments.length < wanted / 2 || moments.length === found.get(key).before || wanted >= MOST_FOUND;
  }
  async function search(wanted) {
    fill(news, soft("Searching… The first search of a version reads all its frames. The terminal shows how far it is."));
    try {
      searches.columns ??= await ask("columns");
      showMenu();
      const moments = await ask("similar", { session: recording.session, row, by, count: wanted });
      found.set(key, { moments: moments.filter((each) => project.overview.byPath.get(each.recording)?.session), wanted, before: found.get(key)?.moments.length });
      if (cards.isConnected) keepingPlace(show);
    } catch (error) {
      fill(news, notice(error.message, "warning"));
    }
  }
  showMenu();
  show();
  if (!found.has(key)) search(FIRST_FOUND);
  const heading = element("div", { className: "row filters" }, element("h3", {}, "More like this"), element("label", {}, "by", menu));
  return { onDecisions: show, content: [heading, asked, news, cards, more] };
}
