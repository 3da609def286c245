// What the page knows of the project, and how it asks and changes it. A report has its answers inside it.

const ANSWERS = JSON.parse(byId("answers").textContent);
const IS_REPORT = ANSWERS !== null;
const project = { overview: null, decisions: null, onDecisions: () => {} };

// In a report, a question that found no room gets undefined.
async function ask(name, parameters, body) {
  const question = parameters ? `${name}?${new URLSearchParams(parameters)}` : name;
  if (IS_REPORT) return ANSWERS[question];
  const text = JSON.stringify(body);
  // A note is saved as the tab closes, which takes `keepalive`. Browsers allow that only up to 64 KB.
  const request = { method: body ? "POST" : "GET", body: text, keepalive: text?.length < 16_000 };
  const response = await fetch(`api/${question}`, request).catch(() => {
    throw new Error("playmill does not answer. Start `playmill review` again.");
  });
  const answer = await response.json().catch(() => ({ error: "playmill met a fault of its own: its terminal says where." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

async function load(asking) {
  const overview = await asking, byPath = new Map(overview.recordings.map((each) => [each.path, each]));
  for (const recording of overview.recordings) Object.assign(recording, { findings: [], episodes: [], longEpisodes: new Set() });
  for (const finding of overview.findings) byPath.get(finding.recording)?.findings.push(finding);
  for (const episode of overview.episodes) {
    const { episodes, longEpisodes } = (episode.recording = overview.recordings[episode.recording]);
    if (episodes.length && episodes.at(-1).episode === episode.episode) longEpisodes.add(episode.episode);
    episodes.push(episode);
  }
  const decisions = await ask("edits");
  if (decisions.look !== overview.look) return load(ask("overview")); // A run has finished between the two questions.
  project.overview = { ...overview, byPath };
  takeDecisions(decisions);
}

function takeDecisions(decisions) {
  const { episodes, findings, byPath } = project.overview;
  project.decisions = decisions;
  for (const episode of episodes) episode.edits = [];
  for (const each of decisions.edits) {
    for (const episode of episodesUnder(byPath.get(each.found?.recording)?.episodes ?? [], each.found?.rows)) episode.edits.push(each);
  }
  findings.forEach((finding, at) => (finding.settled = decisions.settled[at]));
}

// A recording may have thousands of episodes, and as many edits, so the first is found by bisection.
function* episodesUnder(episodes, rows) {
  let first = 0;
  for (let end = episodes.length; first < end; ) {
    const middle = (first + end) >> 1;
    if (episodes[middle].stop <= rows[0]) first = middle + 1;
    else end = middle;
  }
  for (; first < episodes.length && episodes[first].start < rows[1]; first++) yield episodes[first];
}

// A run may have finished, or another tab may have changed the edits or have looked at the folder again.
async function refresh(answer) {
  const decisions = answer ?? (await ask("edits"));
  const isNewLook = decisions.look !== project.decisions.look;
  if (isNewLook) await load(ask("overview"));
  else takeDecisions(decisions);
  project.onDecisions(isNewLook);
}

// Changes wait for one another, so that a quick undo undoes the change before it.
let changing = Promise.resolve();
const inTurn = (work) => (changing = changing.catch(() => {}).then(work));

// Each project has its own list, since another may later be served at the same address.
let undos;
const undoKey = () => `undo ${project.decisions.project}`;
const undoList = () => (undos ??= JSON.parse(sessionStorage.getItem(undoKey()) ?? "[]").filter((each) => each.name));

// The list outlasts a reload, as far as the browser has room for it. The oldest changes go first.
function keepUndoList() {
  for (let first = 0; first <= undos.length; first++) {
    try {
      return sessionStorage.setItem(undoKey(), JSON.stringify(undos.slice(first)));
    } catch {}
  }
}

// The server refuses a change that is meant for another project than its own, or for recordings that have changed.
function send(name, body, shown = []) {
  const sessions = Object.fromEntries(shown.filter((each) => each?.session).map(({ path, session }) => [path, session]));
  return ask(name, null, { ...body, sessions, project: project.decisions.project });
}

// The last argument has what to say after the change, after its undo, and if the file already was that way.
function change(name, body, shown, { done, undone, unchanged }) {
  return inTurn(async () => {
    const answer = await send(name, body, shown);
    if (answer.undo) (undoList().push({ name, body: answer.undo, undone }), keepUndoList());
    await refresh(answer);
    say(answer.undo ? done : `Nothing changed: ${unchanged}.`);
  });
}

function undo() {
  return inTurn(async () => {
    if (!undoList().length) return say("There is nothing to undo.");
    const { name, body, undone } = undoList().at(-1), answer = await send(name, body);
    undoList().pop();
    keepUndoList();
    await refresh(answer);
    say(answer.undo ? undone : `Nothing changed: ${project.decisions.file} was changed elsewhere meanwhile.`);
  });
}

// What it does to the dataset if edits that override the setting `drop` come or go.
const dropNews = (edits, areThere) => (!edits.some(overridesDrop) ? "" : areThere ? " These rows go back into the dataset." : " These rows are dropped again.");

// However many the edits are, they are one write of the file, and one undo. `shown` has their recordings.
function addEdits(edits, shown, what = describe(edits[0])) {
  return change("change", { add: edits }, shown, {
    done: `Saved: ${what}.${dropNews(edits, true)}`,
    undone: `Undone: ${what}.${dropNews(edits, false)}`,
    unchanged: `the ${what} is already in ${project.decisions.file}`,
  });
}

function removeEdits(edits) {
  const what = edits.length === 1 ? describe(edits[0]) : counted(edits.length, "decision");
  return change("change", { remove: edits }, [], {
    done: `Removed: ${what}.${dropNews(edits, false)}`,
    undone: `Restored: ${what}.${dropNews(edits, true)}`,
    unchanged: `${project.decisions.file} no longer has the ${what}`,
  });
}

// Changes a [[sync]] table, which holds a "clock" or a "lag". A null stands for no table.
function changeSync(kind, recording, old, wanted, shown) {
  const what = `the ${kind} of ${recording}`;
  return change("sync", { recording, old, new: wanted }, [shown], {
    done: `${wanted ? "Saved" : "Removed"}: ${what}.`,
    undone: `${wanted ? "Undone" : "Restored"}: ${what}.`,
    unchanged: `${what} was changed elsewhere meanwhile`,
  });
}

const overridesDrop = (edit) => project.overview.drop.includes(edit.kind);

function scopeOf({ rows, episode, recording }) {
  return rows ? rowsInWords(...rows) : episode != null ? `episode ${episode}` : recording ? "the whole recording" : "the splits";
}

function verbOf({ decision, kind = "", columns = {} }) {
  return { cut: "cut of", label: `label ${columnsInWords(columns)} on`, note: "note on", dismiss: `dismissal of ${inWords(kind)} in` }[decision];
}

const describe = (edit) => `${verbOf(edit)} ${scopeOf(edit)}`;

const overlaps = (episode, start, stop) => start < episode.stop && episode.start < stop;
const findingsOf = (episode) => episode.recording.findings.filter(({ start, stop }) => overlaps(episode, start, stop));
const openFindingsOf = (episode) => findingsOf(episode).filter((finding) => !finding.settled);
const editsOf = (episode) => episode.edits;
const cutsOf = (episode) => editsOf(episode).filter(({ edit }) => edit.decision === "cut").map(({ found }) => found.rows);

// Whether some ranges together hold every row from `first` to just before `end`.
function covers(ranges, first, end) {
  return ranges.toSorted(([a], [b]) => a - b).reduce((row, [start, stop]) => (start <= row ? Math.max(row, stop) : row), first) >= end;
}

function verdictOf(episode) {
  const cuts = cutsOf(episode);
  return !cuts.length ? episode.recording.status : covers(cuts, episode.start, episode.stop) ? "cut" : "partly cut";
}

// The ranges to shade on an episode's timeline.
function marksOf(episode) {
  const findings = findingsOf(episode).filter(({ settled }) => !settled || settled === "dropped");
  return [
    ...findings.map(({ start, stop, kind, settled }) => ({ start, stop, tone: settled ?? "finding", title: inWords(kind) })),
    ...editsOf(episode).filter(({ edit }) => edit.decision !== "dismiss")
      .map(({ edit, found }) => ({ start: found.rows[0], stop: found.rows[1], tone: edit.decision, title: edit.columns ? columnsInWords(edit.columns) : edit.note ?? "cut" })),
  ];
}

const addressOf = (view, parameters) => `#${view}?${new URLSearchParams(parameters)}`;

// A long path then wraps after a folder, and not within a name.
const breakable = (text) => (typeof text === "string" ? text.split(/(?<=\/)/).flatMap((part) => [part, element("wbr")]) : text);

// A recording's path, which leads to that row of it where the page can play it.
function pathLink(path, row = 0, text = path) {
  const canWatch = !IS_REPORT && project.overview.byPath.get(path)?.session;
  return element(canWatch ? "a" : "span", { className: "path", href: addressOf("watch", { recording: path, row }) }, breakable(text));
}
