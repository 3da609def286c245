// Labels: the values that they give an episode, and the form that makes one.

const NUMBER = /^-?(0|[1-9]\d*)?(\.\d+)?(?<=\d)(e[+-]?\d+)?$/i;
const KINDS = { string: "text", number: "a number", boolean: "a flag" };
const isLabel = ({ edit }) => edit.decision === "label";
const columnInWords = (name, value) => `${name} = ${typeof value === "string" ? `"${value}"` : value}`;
const columnsInWords = (columns) => Object.entries(columns).map((each) => columnInWords(...each)).join(", ");

// Each [column, value] that some row of the episode has, since a later label hides an earlier one. The task is among them.
function valuesOf(episode) {
  const layers = editsOf(episode).filter(isLabel).flatMap(({ edit, found }) => Object.entries(edit.columns).map((pair) => [pair, found.rows]));
  if (episode.task) layers.unshift([["task", episode.task], [episode.start, episode.stop]]);
  const shown = layers.filter(([[name], [start, stop]], at) => {
    const later = layers.slice(at + 1).filter(([[other]]) => other === name).map(([, rows]) => rows);
    return !covers(later, Math.max(start, episode.start), Math.min(stop, episode.stop));
  });
  return [...new Map(shown.map(([pair]) => [columnInWords(...pair), pair])).values()];
}

const tasksOf = (episode) => valuesOf(episode).filter(([name]) => name === "task").map(([, task]) => task);
const labelsOf = (episode) => valuesOf(episode).filter(([name]) => name !== "task").map((each) => columnInWords(...each));
const labelChip = (text) => element("span", { className: "chip label path" }, text);

// What is typed stays from one episode to the next, since the same label is often given to many.
const labelDraft = { column: "task", value: "" };

class LabelForm {
  // `save` gets the columns to set.
  constructor(save) {
    const field = (key, ariaLabel, placeholder) => {
      const made = element("input", { type: "text", ariaLabel, placeholder, autocomplete: "off", value: labelDraft[key] });
      made.oninput = () => ((labelDraft[key] = made.value), this.show());
      onEnter(made, () => !this.button.disabled && (releaseFocus(), save(this.columns)));
      made.setAttribute("list", `label-${key}s`);
      return made;
    };
    this.column = field("column", "Label column", "task, or a column");
    this.value = field("value", "Label value", "its value");
    this.suggestions = ["column", "value"].map((key) => element("datalist", { id: `label-${key}s` }));
    this.kind = element("span", { className: "soft" });
    this.button = decisionButton("", () => save(this.columns));
    this.element = element("div", { className: "row labelling" }, this.column, "=", this.value, this.button, this.kind, this.suggestions);
  }

  // A column keeps the kind that it has in other labels. In a new one, quotes make text of a number or a flag.
  get columns() {
    const name = labelDraft.column.trim(), text = labelDraft.value.trim(), quoted = text.match(/^"([^"]*)"$/)?.[1];
    const isText = name === "task" || typeof this.known.get(name)?.values().next().value === "string";
    const isPlain = /^(true|false)$/.test(text) || (NUMBER.test(text) && Math.abs(text) <= Number.MAX_SAFE_INTEGER);
    const plain = () => (NUMBER.test(text) ? Number(text) : text === "true");
    return name && text ? { [name]: quoted ?? (isPlain && !isText ? plain() : text) } : null;
  }

  // Takes the button's text, whether there is anything to label, and the values that are in use.
  offer(text, isPossible = true) {
    this.known = new Map([["task", new Set(project.overview.episodes.map((episode) => episode.task).filter(Boolean))]]);
    for (const [name, value] of project.decisions.edits.flatMap(({ edit }) => Object.entries(edit.columns ?? {}))) {
      this.known.set(name, (this.known.get(name) ?? new Set()).add(value));
    }
    this.button.textContent = text;
    this.isPossible = isPossible;
    this.show();
  }

  show() {
    const { columns, known, suggestions } = this, options = (some) => [...some].slice(0, 100).map((each) => new Option("", each));
    this.button.disabled = !columns || !this.isPossible;
    this.kind.textContent = columns ? `as ${KINDS[typeof Object.values(columns)[0]]}` : "";
    fill(suggestions[0], options(known.keys()));
    fill(suggestions[1], options(known.get(labelDraft.column.trim()) ?? []));
  }
}
