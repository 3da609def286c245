// Draws a screen recording's keys, mouse and gamepad over its picture. The layout is from overlay.py.

const OVERLAY_WIDTH = 480, CONTROL_ROWS = 500, MOST_CONTROL_BLOCKS = 16;

// Fetches a recording's controls in blocks, apart from its pictures, so that one can be shifted against the other.
class Controls {
  constructor(recording) {
    Object.assign(this, { session: recording.session, rows: recording.episodes.at(-1).stop, blocks: new Map() });
  }

  // `values` is null for a row that is left out, and undefined for one beyond the recording's ends.
  async at(row) {
    if (row < 0 || row >= this.rows) return {};
    const number = Math.floor(row / CONTROL_ROWS), wanted = this.block(number);
    this.block(number + 1);
    const { overlay, rows } = await wanted;
    return { overlay, values: rows[row % CONTROL_ROWS] };
  }

  block(number) {
    const start = number * CONTROL_ROWS;
    if (start < this.rows && !this.blocks.has(number)) {
      const answer = ask("controls", { session: this.session, start, stop: start + CONTROL_ROWS });
      answer.catch(() => this.blocks.delete(number));
      this.blocks.set(number, answer);
      if (this.blocks.size > MOST_CONTROL_BLOCKS) this.blocks.delete(this.blocks.keys().next().value);
    }
    return this.blocks.get(number);
  }
}

// It has the picture's shape, so both shrink alike to fit the stage.
function drawOverlay({ is_missing: hasNoPicture, controls: { overlay, values } }, picture) {
  const height = (OVERLAY_WIDTH * picture.height) / picture.width, [x, y] = [OVERLAY_WIDTH / 2, height / 2];
  const drawn = (...parts) => shape("svg", { class: "overlay", viewBox: `0 0 ${OVERLAY_WIDTH} ${height}` }, ...parts);
  const banner = (text) => shape("g", { class: "banner" },
    shape("rect", { y: height / 8 - 15, width: OVERLAY_WIDTH, height: 30 }), shape("text", { x, y: height / 8 }, text));
  if (values === undefined) return drawn(banner("Save and look again to see the controls here"));
  if (values === null) return drawn(banner("Left out of the dataset"));
  const caps = overlay.caps.filter((cap) => values[cap.column] || !cap.is_rare).map((cap) => drawCap(cap, values[cap.column], height));
  const [across, down] = overlay.mouse.map((column) => values[column] ?? 0), speed = Math.hypot(across, down);
  const length = 12 + (Math.min(1, speed / overlay.fast) * OVERLAY_WIDTH) / 4;
  const arrow = speed > 0 && shape("path", {
    class: "arrow", d: `M0 -2.5H${length - 12}V-8L${length} 0L${length - 12} 8V2.5H0z`,
    transform: `translate(${x} ${y}) rotate(${(Math.atan2(down, across) * 180) / Math.PI})`,
  });
  return drawn(caps, arrow, hasNoPicture && banner("Save and look again to see the picture here"));
}

function drawCap({ label, left, bottom, width, height, reach }, value, pictureHeight) {
  const filled = reach ? ((value / reach) * width) / 2 : 0;
  return shape("g", { class: value && !reach ? "cap lit" : "cap", transform: `translate(${left} ${pictureHeight - bottom - height})` },
    shape("rect", { width, height, rx: 3 }),
    filled && shape("rect", { class: "filled", x: width / 2 + Math.min(filled, 0), y: height - 6, width: Math.abs(filled), height: 6 }),
    shape("text", { x: width / 2, y: height / 2 }, label));
}
