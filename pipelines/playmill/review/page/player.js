// Plays an episode. A step is shown only once all its pictures are decoded, so the cameras are always in step.

const SPEEDS = [0.1, 0.25, 0.5, 1, 2, 4, 8, 16];
const USUAL_RATE = 15, MOST_PICTURES_A_SECOND = 60, FEWEST_PICTURES_A_SECOND = 15;
const CHUNK_STEPS = 6, CHUNKS_AHEAD = 6, MOST_CHUNKS = 14, MOST_REQUESTS = 2;
const MOST_LAG_MS = 250, SHARPEN_AFTER_MS = 150;
const CAPTION_HEIGHT = 24;

class Player {
  constructor(episode, onChange) {
    Object.assign(this, { episode, onChange, row: episode.start, rate: USUAL_RATE, speed: 1, isPlaying: false, asModel: false, delay: 0 });
    Object.assign(this, { chunks: new Map(), requests: 0, picturesASecond: MOST_PICTURES_A_SECOND });
    this.width = innerWidth / 2; // Of each picture, in CSS pixels. It is a guess until the stage is arranged.
    this.controls = episode.recording.screen && new Controls(episode.recording);
    this.stage = element("div", { className: this.controls ? "stage tall" : "stage", hidden: true });
  }

  // Fast play skips rows that nobody could see.
  get every() {
    return this.isPlaying ? Math.max(1, Math.round((this.rate * this.speed) / this.picturesASecond)) : 1;
  }

  seek(row) {
    this.row = clamp(row, this.episode.start, this.episode.stop - 1);
    this.onChange();
    return this.catchUp();
  }

  step(rows) {
    this.isPlaying = false;
    return this.seek(this.row + rows);
  }

  showAsModel(asModel) {
    this.asModel = asModel;
    this.chunks.clear();
    this.shown = null;
    return this.seek(this.row);
  }

  // Shows each picture with the controls of the row `delay` before it.
  delayControls(delay) {
    Object.assign(this, { delay, shown: null });
    return this.seek(this.row);
  }

  // It waits for steps that are slow to come. If that puts it far behind, it goes on with half as many pictures a second.
  async toggle() {
    const playing = (this.isPlaying = !this.isPlaying && Symbol()), last = this.episode.stop - 1;
    this.picturesASecond = MOST_PICTURES_A_SECOND;
    await this.seek(playing && this.row === last ? this.episode.start : this.row);
    for (let due = performance.now(), lastEvery; playing && this.isPlaying === playing; ) {
      if (performance.now() - due > MOST_LAG_MS) {
        // Browsers hold back the timers of a hidden tab, which is no sign of a slow machine.
        if (!document.hidden) this.picturesASecond = Math.max(this.picturesASecond / 2, FEWEST_PICTURES_A_SECOND);
        due = performance.now();
      }
      const { every } = this, first = this.episode.start;
      due += (1000 * every) / (this.rate * this.speed);
      await new Promise((resume) => setTimeout(resume, due - performance.now()));
      if (this.isPlaying !== playing) return;
      const next = first + every * (Math.floor((this.row - first) / every) + 1);
      if (next >= last) this.isPlaying = false;
      await this.seek(next);
      // Nothing was fetched ahead for this stride, so that wait was no lag.
      if (every !== lastEvery) [due, lastEvery] = [performance.now(), every];
    }
  }

  // Scrubbing asks for many rows, and only the newest is worth fetching.
  catchUp() {
    this.catchingUp ??= (async () => {
      try {
        do {
          const { row, asModel, delay } = this, [step, controls] = await Promise.all([this.fetchStep(row), this.controls?.at(row - delay)]);
          if (asModel === this.asModel && delay === this.delay) this.show({ ...step, controls, wanted: row });
        } while (this.shown?.wanted !== this.row);
        this.sharpenSoon();
      } catch (error) {
        this.isPlaying = false;
        throw error;
      } finally {
        this.catchingUp = null;
        this.onChange();
      }
    })();
    return this.catchingUp;
  }

  // Large pictures come as small JPEGs. Once the player rests on a row, it shows every stored pixel.
  sharpenSoon() {
    const { shown } = this, isResting = () => !this.isPlaying && !this.catchingUp && this.shown === shown;
    if (this.isPlaying || shown.pictures.every((picture) => picture.is_exact)) return;
    setTimeout(async () => {
      if (!isResting()) return;
      const steps = await this.askSteps({ start: shown.row, stop: shown.row + 1 });
      if (isResting()) this.show({ ...shown, pictures: steps[0].pictures });
      release(steps);
    }, SHARPEN_AFTER_MS);
  }

  askSteps(parameters) {
    this.requests++;
    return ask(this.asModel ? "samples" : "steps", { session: this.episode.recording.session, ...parameters })
      .finally(() => this.requests--).then(decoded);
  }

  // Few requests are under way at once, so the nearest rows come first, and the server reads a video in order.
  async fetchStep(row) {
    const every = (row - this.episode.start) % this.every ? 1 : this.every;
    const position = (row - this.episode.start) / every, number = Math.floor(position / CHUNK_STEPS);
    const wanted = this.chunk(number, every);
    for (let ahead = 1; this.isPlaying && every === this.every && ahead <= CHUNKS_AHEAD && this.requests < MOST_REQUESTS; ahead++) {
      this.chunk(number + ahead, every)?.catch(() => {});
    }
    return (await wanted)[position % CHUNK_STEPS];
  }

  chunk(number, every) {
    const key = `${number}/${every}`, start = this.episode.start + number * CHUNK_STEPS * every;
    if (start >= this.episode.stop) return null;
    let steps = this.chunks.get(key);
    if (!steps) {
      const stop = Math.min(start + CHUNK_STEPS * every, this.episode.stop);
      steps = this.askSteps({ start, stop, every, width: Math.max(1, Math.round(this.width * devicePixelRatio)) });
      steps.catch(() => this.chunks.delete(key));
    }
    // The map is kept in order of use, so a chunk that is about to be drawn is never the one released.
    this.chunks.delete(key);
    this.chunks.set(key, steps);
    if (this.chunks.size > MOST_CHUNKS) {
      const [[oldestKey, oldest]] = this.chunks;
      this.chunks.delete(oldestKey);
      oldest.then(release, () => {});
    }
    return steps;
  }

  show(step) {
    const { stage } = this, { pictures } = (this.shown = step);
    if (stage.childElementCount !== pictures.length) {
      stage.hidden = false;
      fill(stage, pictures.map(() => element("figure", {}, element("canvas"), element("span"), element("figcaption"))));
      if (pictures.length) this.arrange(pictures.length, pictures[0].image);
    }
    pictures.forEach(({ image, caption, is_exact: isExact }, at) => {
      const figure = stage.children[at], canvas = figure.firstChild, { width, height } = image;
      // Setting a canvas's size makes a new one, even if the size is the same.
      if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
      canvas.classList.toggle("smooth", width > 256 || !isExact);
      canvas.getContext("2d", { alpha: false }).drawImage(image, 0, 0);
      fill(figure.children[1], step.controls && !this.asModel && drawOverlay(step, image));
      setText(figure.lastChild, caption);
    });
    this.onChange();
  }

  // In the number of columns that shows the pictures largest.
  arrange(pictures, { width, height }) {
    const { clientWidth, clientHeight, style } = this.stage;
    const widthIn = (columns) => Math.min(clientWidth / columns, ((clientHeight / Math.ceil(pictures / columns) - CAPTION_HEIGHT) * width) / height);
    const best = Array.from({ length: pictures }, (_, at) => at + 1).reduce((one, other) => (widthIn(other) > widthIn(one) ? other : one));
    this.width = widthIn(best);
    style.gridTemplateColumns = `repeat(${best}, minmax(0, ${this.width}px))`;
  }
}

// A bitmap is decoded off the page's thread, and stays so. An <img> would be decoded again when it is drawn.
async function decoded(steps) {
  await Promise.all(steps.flatMap((step) => step.pictures).map(async (picture) =>
    (picture.image = await createImageBitmap(new Blob([bytesOf(picture.url)])))));
  return steps;
}

function bytesOf(dataUrl) {
  const encoded = dataUrl.slice(dataUrl.indexOf(",") + 1);
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(encoded);
  const text = atob(encoded), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

// Bitmaps take megabytes each, which the garbage collector is slow to give back.
function release(steps) {
  for (const { image } of steps.flatMap((step) => step.pictures)) image.close();
}
