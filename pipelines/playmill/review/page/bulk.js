// Cuts or labels all the episodes of a list at once, as one change with one undo.

const canDecide = ({ recording }) => recording.status === "valid" || recording.samples > 0;

// Episodes that follow one another share an edit. With `byRecording`, a recording that is listed in full is named as a
// whole, so that the edit also covers what it gains later.
function scopesOf(episodes, byRecording) {
  const runs = [];
  for (const episode of episodes) {
    const last = runs.at(-1)?.at(-1);
    if (last?.recording === episode.recording && last.stop === episode.start) runs.at(-1).push(episode);
    else runs.push([episode]);
  }
  return runs.map((run) => {
    const [{ recording, episode, start }] = run;
    if (byRecording && run.length === recording.episodes.length) return { recording: recording.path };
    const parts = isPart(run[0]) ? recording.episodes.filter((each) => each.episode === episode).length : 1;
    const isOneEpisode = run.at(-1).episode === episode && run.length === parts;
    return { recording: recording.path, ...(isOneEpisode ? { episode } : { rows: [start, run.at(-1).stop] }) };
  });
}

// It outlives the panel, which is made again when the page catches up with a run.
const bulkDraft = { isOpen: false, note: "" };

class BulkPanel {
  constructor() {
    this.summary = element("summary");
    this.note = element("input", { type: "text", placeholder: "Note: why", ariaLabel: "Note", value: bulkDraft.note, oninput: () => (bulkDraft.note = this.note.value) });
    this.cutButton = decisionButton("", () => this.decide(this.uncut, { decision: "cut" }));
    this.labels = new LabelForm((columns) => this.decide(this.episodes, { decision: "label", columns }));
    this.element = element("details", { className: "panel bulk", open: bulkDraft.isOpen, ontoggle: () => (bulkDraft.isOpen = this.element.open) },
      this.summary, element("div", { className: "row" }, this.labels.element, this.note, this.cutButton));
  }

  // `listed` has all that the filters leave, in the order of the files, even beyond "Show more". `day` is set if only that filters them.
  show(listed, day) {
    Object.assign(this, { day, episodes: listed.filter(canDecide) });
    this.uncut = this.episodes.filter((episode) => verdictOf(episode) !== "cut");
    const these = counted(this.episodes.length, "episode");
    this.summary.textContent = day ? `Cut or label all of ${day}: ${these}` : `Cut or label this list: ${these}`;
    Object.assign(this.cutButton, { textContent: `Cut ${counted(this.uncut.length, "episode")}`, disabled: !this.uncut.length });
    this.labels.offer(`Label ${these}`, this.episodes.length > 0);
  }

  async decide(episodes, fields) {
    const note = this.note.value.trim() || undefined, edits = scopesOf(episodes, Boolean(this.day)).map((scope) => ({ ...fields, ...scope, note }));
    bulkDraft.note = this.note.value = "";
    try {
      await addEdits(edits, episodes.map((episode) => episode.recording), `${verbOf(fields)} ${counted(episodes.length, "episode")}`);
    } catch (error) {
      bulkDraft.note = this.note.value ||= note ?? "";
      throw error;
    }
  }
}
