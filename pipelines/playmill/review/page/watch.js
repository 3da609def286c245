// One episode: its cameras, its timeline, and what can be decided about it.

class Watch {
  constructor(episode, row) {
    Object.assign(this, { episode, marks: [null, null], timeline: null });
    this.player = new Player(episode, () => this.showPosition());
    this.clock = episode.recording.screen?.clock && new ClockPanel(episode.recording, (delay) => this.delayControls(delay));
    this.keys = this.keyTable();
    this.tracks = element("div", { className: "panel tracks" });
    this.remarks = element("div", { className: "remarks soft" });
    this.cards = element("div", { style: "display:contents" });
    this.verdict = element("span");
    this.facts = element("span", { className: "soft facts" });
    const screen = element("div", { className: "screen" }, this.player.stage, this.transport(), this.remarks, this.tracks);
    this.content = [this.heading(), element("div", { className: "watch" }, screen, element("aside", {}, this.clock?.element, this.decidePanel(), this.cards, this.keyList()))];
    this.select(null);
    this.player.seek(row);
    this.zoom(episode);
    this.onDecisions();
  }

  get address() {
    return addressOf("watch", { recording: this.episode.recording.path, row: this.player.row });
  }

  // Whether the rows on show have changed, as with a new clock or lag, or have been divided otherwise.
  isStale() {
    const { recording, start, stop } = this.episode, now = project.overview.byPath.get(recording.path);
    return now?.session !== recording.session || now.lag !== recording.lag || !now.episodes.some((each) => each.start === start && each.stop === stop);
  }

  delayControls(delay) {
    return delay === this.player.delay || Promise.all([this.player.delayControls(delay), this.zoom(this.zoomed)]);
  }

  // Each is what it does, its keys, and the action for each key.
  keyTable() {
    const { player } = this, faster = (by) => this.setSpeed(SPEEDS[SPEEDS.indexOf(player.speed) + by] ?? player.speed);
    return [
      ["Play or pause", { " ": () => player.toggle() }],
      ["A step, or ten with Shift", { ArrowLeft: (event) => player.step(event.shiftKey ? -10 : -1), ArrowRight: (event) => player.step(event.shiftKey ? 10 : 1) }],
      ["First or last row", { Home: () => player.step(-Infinity), End: () => player.step(Infinity) }],
      ["Slower or faster", { ArrowDown: () => faster(-1), ArrowUp: () => faster(1) }],
      ["Select from or to here", { i: () => this.selectFrom(player.row), o: () => this.selectTo(player.row) }],
      ["Select nothing", { Escape: () => this.select(null) }],
      ["Cut the selection", { x: () => this.selection && this.cut(this.selection) }],
      ["Label it, or the episode", { t: () => (this.labels.value.focus(), this.labels.value.select()) }],
      ["More like this row", { f: () => this.findSimilar() }],
      ["Zoom to it, or back", { z: () => this.toggleZoom() }],
      ["As the model gets it", { m: () => this.modelSwitch.click() }],
      ...(player.controls ? [["Hide or show the controls", { h: () => this.controlsSwitch.click() }]] : []),
      ...(this.clock?.keys ?? []),
      ["Previous or next episode", { p: () => this.goBy(-1), n: () => this.goBy(1) }],
      ["Undo", { u: undo }],
    ];
  }

  keyList() {
    const names = { " ": "Space", ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
    return element("details", { className: "panel" }, element("summary", { className: "soft" }, "Keys"),
      element("dl", { className: "keys" }, this.keys.flatMap(([text, keys]) => [
        element("dt", {}, Object.keys(keys).flatMap((key) => [element("kbd", {}, names[key] ?? key), " "])), element("dd", {}, text)])));
  }

  onKey(event) {
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const action = this.keys.find(([, keys]) => Object.hasOwn(keys, key))?.[1][key];
    if (!action) return;
    event.preventDefault();
    action(event);
  }

  onLeave() {
    this.player.isPlaying = false;
    this.addNote();
  }

  heading() {
    return element("div", { className: "row" },
      element("h3", { className: "path" }, nameOf(this.episode)), this.verdict, this.facts,
      button("Previous", () => this.goBy(-1), { className: "spread" }), button("Next", () => this.goBy(1)));
  }

  showFacts() {
    const { episode } = this, statistics = STATISTICS.map(([key, name, , spell]) => episode[key] != null && `${name.toLowerCase()} ${spell(episode[key])}`);
    const facts = [episode.recording.day, ...tasksOf(episode), episode.split, counted(lengthOf(episode), "row"), episode.return != null && `return ${short(episode.return)}`];
    this.facts.textContent = [...facts, ...statistics].filter(Boolean).join(" · ");
    fill(this.verdict, verdictOf(episode) !== "valid" && chip(verdictOf(episode)));
  }

  // Back then returns to this row.
  findSimilar() {
    history.replaceState(null, "", this.address);
    location.hash = similarAddress(this.episode.recording.path, this.player.row);
  }

  // An episode that a decision has just taken off the list keeps its place in it.
  goBy(places) {
    const isThis = (each) => each.recording.path === this.episode.recording.path && each.start === this.episode.start;
    const list = [Watch.list ?? [], project.overview.episodes].find((some) => some.some(isThis)).filter((each) => each.recording.session);
    const next = list[list.findIndex(isThis) + places];
    if (next) location.hash = addressOf("watch", { recording: next.recording.path, row: next.start });
    else say(`This is the ${places > 0 ? "last" : "first"} episode of the list.`);
  }

  transport() {
    const { player, episode } = this;
    this.playButton = button("Play", () => player.toggle(), { className: "main" });
    this.slider = element("input", { type: "range", min: episode.start, max: episode.stop - 1, ariaLabel: "Row", oninput: () => player.seek(this.slider.valueAsNumber) });
    this.position = element("output", { className: "position", ariaLive: "off", title: "The place in this episode, and the row of the recording, by which edits count" });
    this.speeds = element("select", { ariaLabel: "Speed", oninput: () => (this.setSpeed(Number(this.speeds.value)), this.speeds.blur()) },
      SPEEDS.map((speed) => new Option(`${speed}×`, speed, false, speed === 1)));
    this.rate = element("span", { className: "rate soft" });
    this.modelSwitch = element("input", { type: "checkbox", role: "switch", onchange: () => this.showAsModel(this.modelSwitch.checked) });
    this.controlsSwitch = element("input", { type: "checkbox", role: "switch", checked: !document.body.classList.contains("no-controls"),
      // The class is on the body, so that the choice holds for the next episode too.
      onchange: () => document.body.classList.toggle("no-controls", !this.controlsSwitch.checked) });
    return element("div", { className: "row transport" },
      this.playButton, button("‹", () => player.step(-1), { ariaLabel: "A step back" }), button("›", () => player.step(1), { ariaLabel: "A step on" }),
      this.slider, this.position, this.speeds, this.rate, player.controls && element("label", {}, this.controlsSwitch, "Controls"),
      element("label", {}, this.modelSwitch, "As the model gets it"),
      button("More like this", () => this.findSimilar()));
  }

  setSpeed(speed) {
    this.speeds.value = this.player.speed = speed;
  }

  async showAsModel(asModel) {
    try {
      await this.player.showAsModel(asModel);
    } catch (error) {
      if (asModel) await this.player.showAsModel((this.modelSwitch.checked = false));
      throw error;
    }
  }

  showPosition() {
    const { row, shown, isPlaying } = this.player;
    setText(this.playButton, isPlaying ? "Pause" : "Play");
    this.slider.value = row;
    if (!shown) return;
    this.position.textContent = `${count(shown.row - this.episode.start + 1)} of ${count(lengthOf(this.episode))} · row ${count(shown.row)}`;
    fill(this.remarks, (shown.remarks ?? []).map((text) => element("div", {}, text)));
    this.timeline?.showStep(shown);
  }

  async zoom({ start, stop }) {
    this.zoomed = { start, stop };
    const asking = (this.zooming = ask("tracks", { session: this.episode.recording.session, start, stop, delay: this.player.delay }));
    const answer = await asking;
    if (asking !== this.zooming) return;
    this.player.rate = answer.rate ?? USUAL_RATE;
    this.rate.textContent = `${short(this.player.rate)} steps a second${answer.rate ? "" : ", assumed"}`;
    this.rate.title = answer.rate ? "The rate at 1×" : "This recording has no times and no frame rate, so 1× may not be its real speed.";
    this.timeline = new Timeline(answer, { hidesUnused: Boolean(this.player.controls) });
    this.listenToDrags(this.timeline);
    fill(this.tracks, this.timeline.element, answer.undrawn > 0 && soft(`${count(answer.undrawn)} more variables are not drawn.`));
    this.showSelection();
    this.showPosition();
  }

  get zoomsIn() {
    const { selection, timeline } = this;
    return selection && !(timeline?.start === selection.start && timeline?.stop === selection.stop);
  }

  toggleZoom() {
    return this.zoom(this.zoomsIn ? this.selection : this.episode);
  }

  // Dragging scrubs, and with Shift it selects too.
  listenToDrags(timeline) {
    const { over } = timeline;
    over.onpointerdown = (down) => {
      if (down.button) return;
      const first = timeline.rowAt(down.clientX);
      over.setPointerCapture(down.pointerId);
      over.onpointermove = ({ clientX }) => {
        const row = timeline.rowAt(clientX);
        if (down.shiftKey) this.select({ start: Math.min(first, row), stop: Math.max(first, row) + 1 });
        this.player.seek(row);
      };
      over.onpointermove(down);
    };
    over.onpointerup = over.onpointercancel = () => (over.onpointermove = null);
  }

  decidePanel() {
    const { episode, player } = this;
    const rowField = (ariaLabel, select) => {
      const field = element("input", { type: "number", min: episode.start, max: episode.stop - 1, ariaLabel });
      field.onchange = () => select(field.value ? clamp(Math.round(field.valueAsNumber), episode.start, episode.stop - 1) : null);
      return field;
    };
    this.from = rowField("First row", (row) => this.selectFrom(row));
    this.to = rowField("Last row", (row) => this.selectTo(row));
    this.note = element("input", { type: "text", placeholder: "Note: why, or what you saw", ariaLabel: "Note", oninput: () => this.showSelection() });
    onEnter(this.note, () => (releaseFocus(), this.addNote()));
    this.cutButton = decisionButton("Cut rows", () => this.cut(this.selection), "main");
    this.episodeButton = decisionButton(isPart(episode) ? "Cut part" : "Cut episode", () => this.cut(null));
    this.noteButton = decisionButton("Add note", () => this.addNote());
    this.zoomButton = button("Zoom", () => this.toggleZoom(), { className: "spread" });
    this.labels = new LabelForm((columns) => this.label(columns));
    const buttons = element("div", { className: "row" }, this.cutButton, this.episodeButton, this.noteButton);
    return element("div", { className: "panel decide" },
      element("div", { className: "row" }, button("From here", () => this.selectFrom(player.row), { className: "end" }), this.from, this.zoomButton),
      element("div", { className: "row" }, button("To here", () => this.selectTo(player.row), { className: "end" }), this.to, button("Clear", () => this.select(null), { className: "spread" })),
      canDecide(episode) ? [this.note, buttons, this.labels.element] : soft(sentence(remarksOf(episode))));
  }

  // The selection lies between the two marks, whichever comes first. A mark that is not set is the episode's own end.
  get selection() {
    const { marks: [from, to], episode } = this, ends = [from ?? episode.start, to ?? episode.stop - 1];
    return from === null && to === null ? null : { start: Math.min(...ends), stop: Math.max(...ends) + 1 };
  }

  selectFrom(row) {
    this.mark(row, this.marks[1]);
  }

  selectTo(row) {
    this.mark(this.marks[0], row);
  }

  select(rows) {
    this.mark(rows && rows.start, rows && rows.stop - 1);
  }

  mark(from, to) {
    this.marks = [from, to];
    [this.from.value, this.to.value] = [from ?? "", to ?? ""];
    this.showSelection();
  }

  showSelection() {
    const { selection, episode } = this;
    [this.from.placeholder, this.to.placeholder] = selection ? [episode.start, episode.stop - 1] : ["", ""];
    this.cutButton.disabled = !selection;
    this.episodeButton.disabled = verdictOf(this.episode) === "cut";
    this.labels.offer(selection ? "Label rows" : isPart(episode) ? "Label part" : "Label episode");
    this.noteButton.disabled = !this.note.value.trim();
    const isZoomed = this.timeline && lengthOf(this.timeline) < lengthOf(this.episode);
    Object.assign(this.zoomButton, { textContent: isZoomed && !this.zoomsIn ? "Zoom out" : "Zoom", disabled: !isZoomed && !this.zoomsIn });
    this.timeline?.shade([...marksOf(this.episode), ...(selection ? [{ ...selection, tone: "selected" }] : [])]);
  }

  editOf(decision, rows) {
    const { recording, episode } = this.episode, scope = rows ?? (isPart(this.episode) && this.episode);
    return { decision, recording: recording.path, ...(scope ? { rows: [scope.start, scope.stop] } : { episode }) };
  }

  cut(rows) {
    const edit = this.editOf("cut", rows);
    this.select(null);
    return this.save(edit);
  }

  // The selection stays, so that the same rows can get another column, and so that a refused label can be tried again.
  label(columns) {
    return this.save({ ...this.editOf("label", this.selection), columns });
  }

  addNote() {
    return this.note.value.trim() && this.save(this.editOf("note", this.selection));
  }

  // The typed note goes with this decision and no other. If that cannot be saved, the note is handed back.
  async save(edit) {
    const note = this.note.value.trim() || undefined;
    this.note.value = "";
    this.showSelection();
    try {
      await addEdits([{ ...edit, note }], [this.episode.recording]);
    } catch (error) {
      this.note.value ||= note ?? "";
      this.showSelection();
      throw note ? new Error(`${error.message} This note was not saved: ${note}`) : error;
    }
  }

  onDecisions() {
    const { recording, start } = this.episode, now = project.overview.byPath.get(recording.path);
    const episode = (this.episode = now.episodes.find((each) => each.start === start));
    const rowsLink = (text, start, stop) => element("a", { href: location.hash, onclick: (event) => {
      event.preventDefault();
      this.select({ start: Math.max(start, episode.start), stop: Math.min(stop, episode.stop) });
      this.player.step(start - this.player.row);
    } }, text);
    this.showFacts();
    fill(this.cards, lagNews(episode.recording),
      findingsOf(episode).filter(({ settled }) => !settled || settled === "dropped").map((finding) =>
        findingCard(finding, rowsLink(rowsInWords(finding.start, finding.stop), finding.start, finding.stop), null, (edit) => this.save(edit))),
      editsOf(episode).map((each) => editCard(each, rowsLink(placeOf(each), ...each.found.rows))));
    this.showSelection();
    this.clock?.show();
  }
}

function watchView(parameters, cameFrom) {
  const recording = project.overview.byPath.get(parameters.get("recording")), row = Math.floor(Number(parameters.get("row"))) || 0;
  if (IS_REPORT || !recording?.session) {
    const why = recording?.reason ? `${recording.path} is ${recording.status}: ${recording.reason}` : "There is no such recording to play.";
    return { content: [notice(why, "warning"), recording && guessButton(recording)] };
  }
  if (cameFrom !== "watch") Watch.list = listedEpisodes();
  return new Watch(episodeAt(recording, row), row);
}
