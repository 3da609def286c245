// The [[sync]] tables of the edits file: a screen recording's clock, nudging that, and another recording's lag.

const writtenClock = (path) => project.decisions.clocks.find((each) => each.recording === path)?.clock ?? null;
const isSameClock = (one, other) => ["video_start", "drift", "fps"].every((key) => one?.[key] === other?.[key]);
const setClock = (path, clock, shown) => changeSync("clock", path, writtenClock(path), clock, shown);
const clockInWords = ({ video_start: start, drift, fps }) =>
  [`video_start = ${Number(start.toFixed(3))}`, drift && `drift = ${Number(drift.toPrecision(3))}`, fps && `fps = ${fps}`].filter(Boolean).join(", ");
const delayInWords = (seconds) => `${Math.abs(seconds).toFixed(2)} s ${seconds > 0 ? "later" : "earlier"}`;

// The nudges that are not saved yet, by path. They outlive a view, so that one can be checked in each part of a recording.
const nudges = new Map();

// Three clocks matter here: the one that the session was read with, the saved one, and that plus the nudge.
class ClockPanel {
  constructor(recording, onDelay) {
    Object.assign(this, { recording, onDelay, screen: recording.screen });
    const second = Math.ceil(this.screen.rate);
    const nudger = (text, steps, ariaLabel) => button(text, () => this.nudgeBy(steps), { ariaLabel, title: ariaLabel });
    this.field = element("input", { type: "number", step: "any", ariaLabel: "Seconds later" });
    this.field.onchange = () => (this.nudgeTo(Math.round(clamp(this.field.valueAsNumber || 0, -1e5, 1e5) * this.screen.rate)), this.field.blur());
    this.saveButton = decisionButton("Save clock", () => this.save(), "main");
    this.resetButton = button("Reset", () => this.nudgeTo(0));
    this.unsaved = element("span", { className: "soft" });
    this.facts = element("div");
    this.nudgers = element("div", { className: "decide" },
      element("div", { className: "row" }, "Controls",
        nudger("«", -second, "A second earlier"), nudger("‹", -1, "A step earlier"), this.field, nudger("›", 1, "A step later"), nudger("»", second, "A second later")),
      element("div", { className: "row" }, this.saveButton, this.resetButton, this.unsaved));
    this.element = element("div", { className: "panel decide clock" }, this.facts, this.nudgers);
    const by = (sign) => ({ shiftKey }) => this.nudgeBy(sign * (shiftKey ? second : 1));
    this.keys = [["Controls a step earlier or later, or a second with Shift", { e: by(-1), l: by(1) }], ["Save the clock", { s: () => this.save() }]];
  }

  // The clock that the next build will use. It is null if the user's was removed, until the recording is read again.
  get saved() {
    const { screen, recording } = this;
    return (screen.can_change && writtenClock(recording.path)) || (screen.is_by_user ? null : screen.clock);
  }

  // Only another `video_start` can be shown by shifting rows.
  get canShift() {
    const { saved, screen } = this;
    return Boolean(saved) && isSameClock({ ...saved, video_start: screen.clock.video_start }, screen.clock);
  }

  get canNudge() {
    return this.screen.can_change && this.canShift && this.recording.status === "valid";
  }

  // In steps, and positive for later controls. It lapses once the saved clock changes.
  get nudge() {
    const made = nudges.get(this.recording.path);
    return made && this.canNudge && isSameClock(made.from, this.saved) ? made.steps : 0;
  }

  get stepOnLog() {
    return (1 + this.screen.clock.drift) / this.screen.rate;
  }

  nudgeBy(steps) {
    return this.nudgeTo(this.nudge + steps);
  }

  nudgeTo(steps) {
    nudges.set(this.recording.path, { from: this.saved, steps });
    return this.show();
  }

  // If the video began earlier on the log's clock, each event falls later in the video.
  async save() {
    const { saved, nudge, recording } = this;
    if (!nudge) return;
    await setClock(recording.path, { ...saved, video_start: Number((saved.video_start - nudge * this.stepOnLog).toFixed(6)) }, recording);
    if (!this.nudge) nudges.delete(recording.path);
  }

  show() {
    const { saved, nudge, screen } = this, { file } = project.decisions, isRead = isSameClock(saved, screen.clock);
    const unread = this.canShift ? (screen.clock.video_start - saved.video_start) / this.stepOnLog : 0;
    const confidence = screen.confidence == null ? "The pictures cannot confirm it." : `Confidence ${Math.round(100 * screen.confidence)}%.`;
    const news = this.canShift
      ? `The controls are shown ${delayInWords(Math.round(unread) / screen.rate)} than they were read. The next build reads them so.`
      : `The clock has changed in ${file}, and these are still the old controls. Look again to see the new ones.`;
    fill(this.facts,
      element("div", { className: "path" }, element("strong", {}, "Clock "), saved ? clockInWords(saved) : "to be found again"),
      isRead ? soft(`${screen.source[0].toUpperCase()}${screen.source.slice(1)}. ${confidence}`) : notice(news, this.canShift ? "" : "warning"),
      isRead && screen.doubt && notice(screen.doubt.replace(/^its/, "Its").replace(" with `playmill review`", ""), "warning"));
    this.nudgers.hidden = !this.canNudge;
    this.field.value = Number((nudge / screen.rate).toFixed(3));
    this.saveButton.disabled = this.resetButton.disabled = !nudge;
    this.unsaved.textContent = nudge ? `${delayInWords(nudge / screen.rate)}, not saved` : "‹ earlier, later ›";
    return this.onDelay(Math.round(unread) + nudge);
  }
}

// A refused recording has no pictures in the store, so it must be read with some clock before that can be checked.
function guessButton(recording) {
  if (IS_REPORT || !recording.guess) return null;
  return decisionButton("Take the guess and check it", async ({ target }) => {
    const { path, guess } = recording;
    Object.assign(target, { disabled: true, textContent: "Reading…" });
    if (!isSameClock(writtenClock(path), guess)) await setClock(path, guess).catch((error) => (showView(), Promise.reject(error)));
    await lookAgain();
    if (project.overview.byPath.get(path)?.session) location.hash = addressOf("watch", { recording: path, row: 0 });
  });
}

function syncCard(recording, text, remove) {
  const matches = project.overview.byPath.has(recording);
  return element("article", { className: matches ? "sync" : "warning" },
    element("h3", { className: "row" },
      chip("sync", ""), !matches && chip("matches nothing", ""), pathLink(recording), element("span", { className: "soft" }, text),
      !IS_REPORT && decisionButton("Remove", remove, "spread")));
}

const clockCard = ({ recording, clock }) => syncCard(recording, clockInWords(clock), () => setClock(recording, null));
const lagCard = ({ recording, lag }) => syncCard(recording, `action_lag = ${lag}`, () => setLag(recording, null));

// A lag is by how many steps a recording's actions are late. A null stands for no table.
const writtenLag = (path) => project.decisions.lags.find((each) => each.recording === path)?.lag ?? null;
const moveInWords = (lag) => `${counted(Math.abs(lag), "step")} ${lag > 0 ? "earlier" : "later"}`;

function setLag(path, lag, shown) {
  const tableOf = (steps) => (steps === null ? null : { action_lag: steps });
  return changeSync("lag", path, tableOf(writtenLag(path)), tableOf(lag), shown);
}

// A finding's `lag` is the whole value to write, and its recording's is the one that the audit saw.
function mendButton({ lag }, recording) {
  if (lag == null || !recording) return null;
  return decisionButton(`Mend: move its actions ${moveInWords(lag - recording.lag)}`, () => setLag(recording.path, lag || null, recording), "main");
}

// The player shows the actions as they were at the last look.
function lagNews({ path, lag: shown, screen }) {
  const written = writtenLag(path), toCome = screen ? 0 : (written ?? 0) - shown;
  return [
    written !== null && lagCard({ recording: path, lag: written }),
    toCome !== 0 && notice(`The next build has this recording's actions ${moveInWords(toCome)} than they are shown. Look again to see them so.`, ""),
  ];
}
