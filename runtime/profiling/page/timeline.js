// The streams and the memory, on one axis of time. Drawing visits each slice in view once and paints
// each column of pixels once, so it stays quick at any number of tasks.

const [BEGIN, END, QUEUE, LABEL, RECOMPUTED, BYTES, SAMPLE, PARTNER, SLAB, SLABS] = Array(10).keys();

/** The place of the first of some sorted rows whose `column` is over `time`. */
function firstAfter(rows, column, time) {
  let [low, high] = [0, rows.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rows[middle][column] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

class Timeline {
  static LEFT = 96;
  static LANE = 30;

  constructor(canvas, tip, data) {
    Object.assign(this, { canvas, tip, data });
    this.length = data.steps.at(-1)[END];
    this.lanes = ["compute", "upload", "download", ...(data.ranks > 1 ? ["collectives"] : [])].map((name, queue) => (
      { name, rows: data.slices.filter((slice) => slice[QUEUE] === queue) }));
    if (!data.predicted) this.lanes.push({ name: "data wait", rows: this.idleWaits() });
    this.lanes.forEach((lane, i) => { lane.top = 26 + i * (Timeline.LANE + 4); });
    const most = (column) => data.memory.reduce((peak, row) => Math.max(peak, row[column]), 1);
    const top = this.lanes.at(-1).top + Timeline.LANE + 20;
    this.charts = [
      { name: "device", column: 1, top, height: 290 - top, limit: Math.max(data.budget, most(1)) },
      { name: "host", column: 2, top: 310, height: 64, limit: most(2) },
    ];
    this.listen();
    this.show(0, data.steps[0][END]);
  }

  /** The host also waits for the next batch while a step runs, which costs nothing. */
  idleWaits() {
    const tasks = this.lanes[0].rows;
    return this.data.waits.map(([begin, end]) => {
      const task = tasks[firstAfter(tasks, BEGIN, end) - 1];
      return [Math.max(begin, task ? task[END] : 0), end];
    }).filter(([begin, end]) => end > begin);
  }

  get width() { return Math.max(Math.floor(this.canvas.clientWidth - Timeline.LEFT), 1); }
  x(time) { return ((time - this.from) / this.span) * this.width; }
  timeAt(event) { return this.from + ((event.offsetX - Timeline.LEFT) / this.width) * this.span; }

  show(from, span) {
    this.span = Math.min(Math.max(span, 5), this.length);
    this.from = Math.min(Math.max(from, 0), this.length - this.span);
    this.draw();
  }

  zoom(factor, time = this.from + this.span / 2) {
    factor = Math.max(factor, 5 / this.span);
    this.show(time - (time - this.from) * factor, this.span * factor);
  }

  listen() {
    const { canvas } = this;
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.002)), this.timeAt(event));
    }, { passive: false });
    canvas.addEventListener("pointermove", (event) => {
      if (event.buttons === 1) this.show(this.from - (event.movementX / this.width) * this.span, this.span);
      this.point(event);
    });
    canvas.addEventListener("pointerleave", () => { this.tip.hidden = true; });
    canvas.addEventListener("dblclick", () => this.show(0, this.length));
  }

  nameOf(slice) { return this.data.labels[slice[LABEL]].join(": "); }

  describe(lane, slice) {
    const took = slice[END] - slice[BEGIN];
    if (slice[QUEUE] === undefined) return `waiting for data\n${timeText(took)}`;
    const lines = [this.nameOf(slice), `${slice[RECOMPUTED] ? "recomputed" : lane.name}, ${timeText(took)}, tile from sample ${slice[SAMPLE]}`];
    if (slice[SLABS] > 1) lines.push(`slab ${slice[SLAB] + 1} of ${slice[SLABS]}`);
    if (slice[QUEUE] > 0) lines.push(`${bytesText(slice[BYTES])} at ${rateText(slice[BYTES] / Math.max(took, 0.1) * 1e6)}`);
    const partner = this.data.slices[slice[PARTNER]];
    if (partner) lines.push(`${slice[QUEUE] > 0 ? "read by" : "needs"} ${this.lanes[partner[QUEUE]].name} of ${this.nameOf(partner)}`);
    return lines.join("\n");
  }

  textAt(time, y) {
    const lane = this.lanes.find(({ top }) => y >= top && y < top + Timeline.LANE);
    if (lane) {
      const pixel = this.span / this.width;
      const slice = lane.rows[firstAfter(lane.rows, END, time)];
      return slice && slice[BEGIN] <= time + pixel ? this.describe(lane, slice) : "";
    }
    const use = this.data.memory[firstAfter(this.data.memory, 0, time) - 1];
    return use && y > this.charts[0].top ? `device ${bytesText(use[1])}\nhost ${bytesText(use[2])}` : "";
  }

  point(event) {
    const { tip } = this;
    tip.textContent = event.offsetX >= Timeline.LEFT ? this.textAt(this.timeAt(event), event.offsetY) : "";
    tip.hidden = tip.textContent === "";
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${event.clientY + 16}px`;
  }

  draw() {
    const context = freshContext(this.canvas);
    for (const lane of this.lanes) drawText(context, lane.name, 0, lane.top + Timeline.LANE / 2);
    for (const chart of this.charts) {
      drawText(context, `${chart.name} memory`, 0, chart.top + chart.height / 2);
      drawText(context, bytesText(chart.limit), Timeline.LEFT - 6, chart.top, "right");
    }
    context.translate(Timeline.LEFT, 0);
    context.beginPath();
    context.rect(0, 0, this.width, this.canvas.clientHeight);
    context.clip();
    this.drawAxis(context);
    for (const lane of this.lanes) this.drawLane(context, lane);
    for (const chart of this.charts) this.drawMemory(context, chart);
    const [device] = this.charts;
    const budget = device.top + device.height * (1 - this.data.budget / device.limit);
    drawLine(context, [[0, budget], [this.width, budget]], COLOURS.link, [5, 4]);
    drawText(context, "budget", this.width - 4, budget - 8, "right", COLOURS.link);
  }

  drawAxis(context) {
    const rough = this.span / Math.max(this.width / 130, 2);
    const decade = 10 ** Math.floor(Math.log10(rough));
    const tick = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
    for (let i = Math.ceil(this.from / tick); i * tick < this.from + this.span; ++i) {
      const x = this.x(i * tick);
      drawLine(context, [[x, 6], [x, this.canvas.clientHeight]], COLOURS.grid);
      const label = timeText(i * tick, 10);
      if (x + 4 + context.measureText(label).width < this.canvas.clientWidth) drawText(context, label, x + 4, 12);
    }
    for (const [begin] of this.data.steps) {
      drawLine(context, [[this.x(begin), 20], [this.x(begin), this.canvas.clientHeight]], COLOURS.text);
    }
  }

  /** A column is filled as high as its stream is busy in it, with recomputation on top. */
  drawLane(context, { name, rows, top }) {
    const { width } = this;
    const busy = [new Float32Array(width), new Float32Array(width)];
    const wide = [];
    for (let i = firstAfter(rows, END, this.from); i < rows.length && rows[i][BEGIN] < this.from + this.span; ++i) {
      const left = Math.max(this.x(rows[i][BEGIN]), 0);
      const right = Math.min(this.x(rows[i][END]), width);
      const columns = busy[rows[i][RECOMPUTED] ?? 0];
      for (let x = Math.floor(left); x < right; ++x) columns[x] += Math.min(right, x + 1) - Math.max(left, x);
      if (right - left > 12) wide.push([rows[i], left, right]);
    }
    const colours = [COLOURS[name] ?? COLOURS.data, COLOURS.recompute];
    busy.forEach((columns, kind) => {
      context.fillStyle = colours[kind];
      columns.forEach((share, x) => {
        const height = Math.max(Math.min(share, 1) * Timeline.LANE, 1);
        if (share > 0) context.fillRect(x, top + (kind ? 0 : Timeline.LANE - height), 1, height);
      });
    });
    for (const [slice, left, right] of wide) {
      context.fillStyle = "#fff";
      context.fillRect(Math.floor(left), top, 1, Timeline.LANE);
      if (right - left < 60 || slice[LABEL] === undefined) continue;
      context.save();
      context.beginPath();
      context.rect(left, top, right - left - 3, Timeline.LANE);
      context.clip();
      drawText(context, this.nameOf(slice), left + 4, top + Timeline.LANE / 2, "left", slice[RECOMPUTED] ? "#000" : "#fff");
      context.restore();
    }
  }

  /** A column shows the most that is in use at any moment of it. */
  drawMemory(context, { column, top, height, limit }) {
    const rows = this.data.memory;
    let next = firstAfter(rows, 0, this.from);
    context.fillStyle = column === 1 ? "#9dbde6" : "#c3cad4";
    for (let x = 0; x < this.width; ++x) {
      let peak = next > 0 ? rows[next - 1][column] : 0;
      for (; next < rows.length && this.x(rows[next][0]) < x + 1; ++next) peak = Math.max(peak, rows[next][column]);
      context.fillRect(x, top + height * (1 - peak / limit), 1, (height * peak) / limit);
    }
  }
}
