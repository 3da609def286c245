// The tabs, and which view the address asks for.

const VIEWS = {
  episodes: episodesView, findings: findingsView, surprises: surprisesView, decisions: decisionsView, dataset: datasetView,
  watch: watchView, similar: similarView,
};
const CATCH_UP_MS = 2000;
let view = {}, viewName, isLooking = false, isCatchingUp = false, lastStamp;
// Where the user was in each view that they have left, by its address.
const places = new Map();

function parseAddress(url) {
  const [, asked, query] = new URL(url).hash.match(/^#?([^?]*)\??(.*)$/s);
  const opensOnFindings = IS_REPORT && project.overview.findings.some((finding) => !finding.settled);
  return [Object.hasOwn(VIEWS, asked) ? asked : opensOnFindings ? "findings" : "episodes", new URLSearchParams(query)];
}

function showView() {
  const [name, parameters] = parseAddress(location.href), cameFrom = viewName;
  viewName = name;
  view.onLeave?.();
  inSight.disconnect();
  view = VIEWS[viewName](parameters, cameFrom);
  fill(byId("view"), project.overview.problem && notice(project.overview.problem, "error"), view.content);
  showHeader();
}

function onAddress({ oldURL, newURL }) {
  const [left, entered] = [oldURL, newURL].map((url) => addressOf(...parseAddress(url))), place = placeNow();
  if (viewName !== "watch") places.set(left, place);
  const isSameView = parseAddress(newURL)[0] === viewName;
  showView();
  if (places.has(entered)) returnTo(places.get(entered));
  else scrollTo(0, 0);
  // "Next" keeps the focus from one episode to another. A link that has gone with its view leaves it in the new one.
  if (isSameView && place.focus) focusAgain(place.focus);
  else if (document.activeElement === document.body) focusOn(byId("view"));
}

// The player goes on through a new look, unless its own rows have changed. Other views are made again.
function showChanges(isNewLook) {
  const isStale = view.isStale ? view.isStale() : isNewLook;
  if (isStale) return showViewAgain();
  keepingPlace(() => (view.onDecisions?.(), showHeader()));
}

// Asks now and then whether a run has finished, or the edits file has changed. A server that is away is no news.
async function catchUp() {
  if (document.hidden || isLooking || isCatchingUp) return;
  isCatchingUp = true;
  try {
    const stamp = await ask("stamp").catch(() => lastStamp);
    if (stamp === lastStamp) return;
    lastStamp = stamp; // A mistake in the edits file is then told once, and not at every turn.
    await inTurn(() => stamp === project.decisions.stamp || refresh());
  } finally {
    isCatchingUp = false;
  }
}

function showHeader() {
  const { overview, decisions } = project;
  const tab = (name, total, href = `#${name}`) => element("a", { href, ariaCurrent: name === viewName ? "page" : null },
    name[0].toUpperCase() + name.slice(1), total != null && ` ${count(total)}`);
  byId("captures").textContent = overview.captures;
  fill(byId("tabs"),
    tab("episodes", overview.episodes.length, viewName === "episodes" ? "#episodes" : listAddress),
    tab("findings", overview.findings.filter((finding) => !finding.settled).length),
    tab("surprises"),
    tab("decisions", decisionCount()),
    tab("dataset"));
  if (IS_REPORT) return;
  fill(byId("actions"),
    decisions.warnings.length > 0 && element("a", { href: "#decisions" }, chip(counted(decisions.warnings.length, "warning"), "warning")),
    decisions.unbuilt > 0 && element("span", { className: "soft" }, `${counted(decisions.unbuilt, "change")} for the next build`),
    button("Undo", undo, { disabled: !undoList().length }),
    button(isLooking ? "Looking…" : "Look again", lookAgain, { disabled: isLooking, title: "Reads new recordings and clocks, and counts the samples again" }));
}

async function lookAgain() {
  isLooking = true;
  keepingPlace(showHeader);
  await inTurn(() => load(ask("look", null, {}))).finally(() => ((isLooking = false), showViewAgain()));
}

// The player stays at its row.
function showViewAgain() {
  if (view.address) history.replaceState(null, "", view.address);
  keepingPlace(showView);
}

function onKey(event) {
  const { target, key } = event;
  // After a decision the focus is on the next card's button, which a key that is still held must not press.
  if (event.repeat && (key === "Enter" || key === " ") && target.matches?.(".decides")) return event.preventDefault();
  if (target.matches?.("select, input:not([type=range], [type=checkbox])")) return key === "Escape" && releaseFocus();
  if (event.ctrlKey || event.metaKey) return key === "z" && !event.shiftKey && undo();
  if (key === "u" && viewName !== "watch") return undo();
  // Space presses a control that the keyboard is on. One that was only clicked gives it up.
  if (!event.altKey && !(key === " " && target.matches?.("button, summary, [type=checkbox]"))) view.onKey?.(event);
}

// A button that its own decision disables would drop the focus before anything is drawn again.
function holdFocus({ target }) {
  if (target.closest?.(".decides")) setTimeout(() => target.disabled && target.isConnected && focusOn(target.closest("article, .panel") ?? byId("view")));
}

async function start() {
  addEventListener("unhandledrejection", (event) => (event.preventDefault(), say(event.reason.message, "error")));
  await load(ask("overview"));
  project.onDecisions = showChanges;
  history.scrollRestoration = "manual";
  addEventListener("hashchange", onAddress);
  if (!IS_REPORT) {
    addEventListener("keydown", onKey);
    addEventListener("pagehide", () => view.onLeave?.());
    addEventListener("click", ignoreSecondClick, { capture: true });
    addEventListener("click", holdFocus);
    addEventListener("click", ({ detail, target }) => detail && target.closest?.("button, summary, label:has([type=checkbox])") && setTimeout(releaseClicked));
    setInterval(catchUp, CATCH_UP_MS);
  }
  showView();
}

// A decision moves the cards, so the second half of a double click would land on whatever has slid under the pointer.
let hasJustDecided = false;
function ignoreSecondClick(event) {
  if (event.detail <= 1) hasJustDecided = Boolean(event.target.closest?.(".decides"));
  else if (hasJustDecided || event.target.closest?.(".decides")) (event.preventDefault(), event.stopPropagation());
}

function releaseClicked() {
  if (document.activeElement.matches("button, summary, [type=checkbox]")) releaseFocus();
}

start().catch((error) => fill(byId("view"), notice(error.message, "error"), button("Try again", () => location.reload())));
