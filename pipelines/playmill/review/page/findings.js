// Findings and decisions, as cards: in their own tabs, and beside the player.

const sentence = (text) => text.replace(/^(the|it|nothing|class|choice)\b/, (word) => word[0].toUpperCase() + word.slice(1));

// A finding of the whole recording is decided for the whole recording, so that the decision covers it if it grows.
function scopeOfFinding({ recording, start, stop }) {
  const isWhole = !recording || (start === 0 && stop === project.overview.byPath.get(recording).episodes.at(-1).stop);
  return { recording: recording ?? undefined, rows: isWhole ? undefined : [start, stop] };
}

function findingButtons(finding, save = (edit, recording) => addEdits([edit], [recording])) {
  if (IS_REPORT || (finding.settled && finding.settled !== "dropped")) return null;
  const recording = project.overview.byPath.get(finding.recording), scope = scopeOfFinding(finding);
  const decide = (fields) => save({ ...fields, ...scope }, recording);
  // Repeats can lie far apart, with good rows between them.
  const canCut = recording && !finding.settled && finding.rows >= finding.stop - finding.start;
  return element("div", { className: "row" },
    mendButton(finding, recording),
    canCut && decisionButton(scope.rows ? "Cut these rows" : "Cut the recording", () => decide({ decision: "cut" })),
    decisionButton("Dismiss", () => decide({ decision: "dismiss", kind: finding.kind })),
    finding.settled === "dropped" && element("strong", {}, `Dismissing puts its ${counted(finding.rows, "dropped row")} back into the dataset.`));
}

function findingCard(finding, where, details, save) {
  return element("article", { className: finding.settled ? "" : "finding" },
    element("h3", { className: "row" }, chip(finding.kind, ""), finding.settled && chip(finding.settled), where),
    element("p", {}, sentence(finding.evidence)),
    details,
    findingButtons(finding, save));
}

function illustration({ recording, start, stop, kind }) {
  return whenSeen(async () => {
    const answer = await ask("card", { session: project.overview.byPath.get(recording).session, start, stop, kind });
    return answer && [
      element("div", { className: "stills" }, answer.stills.map(({ url, caption, inside }) =>
        element("figure", { className: inside ? "inside" : "" }, element("img", { src: url, alt: "" }), element("figcaption", {}, caption)))),
      new Timeline(answer.timeline).shade([{ start, stop, tone: "finding" }]).element,
    ];
  });
}

function fullFindingCard(finding) {
  const { recording, start, stop, remedy, setting } = finding;
  const where = recording && [pathLink(recording, start), element("span", { className: "soft" }, rowsInWords(start, stop))];
  return findingCard(finding, where, [
    recording && illustration(finding),
    // The button does what a lag's remedy says.
    (IS_REPORT || finding.lag == null) && element("p", {}, remedy.replace(" in `playmill review`", "")),
    setting && soft("Or put this line in playmill.toml. If the file already has a list of this name, add to that list instead: ", element("code", {}, setting)),
  ]);
}

function findingsView() {
  const cards = element("div"), pages = pager(cards, fullFindingCard, 20), total = soft();
  function show() {
    const { findings } = project.overview, open = findings.filter((finding) => !finding.settled);
    const settled = findings.filter((finding) => finding.settled);
    total.textContent = !findings.length ? "The audits found nothing."
      : `${counted(open.length, "open finding")}, worst first${settled.length ? `, and then ${count(settled.length)} dealt with` : ""}.`;
    pages.show([...open, ...settled]);
  }
  show();
  return { onDecisions: show, content: [total, cards, pages.more] };
}

function editCard({ edit, found, matches }, where) {
  return element("article", { className: matches ? edit.decision : "warning" },
    element("h3", { className: "row" },
      chip(edit.kind ? `dismissed ${edit.kind}` : edit.decision, ""), !matches && chip("matches nothing", ""), where,
      !IS_REPORT && decisionButton("Remove", () => removeEdits([edit]), "spread")),
    edit.columns && element("p", { className: "path" }, columnsInWords(edit.columns)),
    matches && overridesDrop(edit) && soft("It keeps these rows in the dataset, though the setting drop names their kind."),
    found && found.recording !== edit.recording && soft(`Made on ${edit.recording}.`),
    edit.note && element("p", { className: "path" }, edit.note));
}

// Its rows as they are now, which may not be the ones that it was made on.
const placeOf = ({ edit, found }) => scopeOf(found && (edit.rows || edit.episode != null) ? found : edit);

function decisionsView(parameters) {
  const cards = element("div"), notes = element("div"), total = element("span", { className: "soft" });
  const pages = pager(cards, (each) => editCard(each, [
    each.edit.recording && pathLink(each.found?.recording ?? each.edit.recording, each.found?.rows[0]),
    element("span", { className: "soft" }, placeOf(each)),
  ]), 50);
  const search = element("input", { type: "search", placeholder: "Search paths, days, kinds, labels and notes", ariaLabel: "Search", value: parameters.get("text") ?? "" });
  search.oninput = () => (history.replaceState(null, "", addressOf("decisions", search.value && { text: search.value })), show());
  const removeAll = decisionButton("", () => removeEdits(removeAll.edits), "spread");
  function show() {
    const { edits, clocks, lags, file, warnings } = project.decisions, matches = matcherOf(search.value);
    const isFound = (path, ...texts) => matches(path, project.overview.byPath.get(path)?.day, ...texts);
    const chosen = edits.filter(({ edit, found }) => isFound(found?.recording, edit.recording, describe(edit), edit.decision, edit.note));
    const isSyncFound = ({ recording }) => isFound(recording, "sync");
    const syncs = [...clocks.filter(isSyncFound).map(clockCard), ...lags.filter(isSyncFound).map(lagCard)];
    total.textContent = `${search.value && `${count(chosen.length + syncs.length)} of `}${counted(decisionCount(), "decision")} in ${file}.`;
    // An edit has a card for each of its ranges.
    removeAll.edits = [...new Map(chosen.map(({ edit }) => [JSON.stringify(edit), edit])).values()];
    removeAll.textContent = `Remove these ${count(removeAll.edits.length)}${syncs.length ? ", but no sync" : ""}`;
    removeAll.hidden = IS_REPORT || !search.value.trim() || removeAll.edits.length < 2;
    fill(notes, warnings.map((text) => notice(text, "warning")), syncs);
    pages.show(chosen.toSorted((a, b) => a.matches - b.matches));
  }
  show();
  return { onDecisions: show, content: [element("div", { className: "row filters" }, search, total, removeAll), notes, cards, pages.more] };
}

const decisionCount = () => sum(["edits", "clocks", "lags"].map((key) => project.decisions[key].length));
