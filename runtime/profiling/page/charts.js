// Units, colours, and the small chart. Times are in microseconds.

const COLOURS = {
  compute: "#2f6fc2", recompute: "#f0932b", upload: "#1b9e77", download: "#8e6bbf",
  collectives: "#b8860b", link: "#d64545", data: "#3d2b1f", other: "#aab2bd", text: "#39434f", grid: "#e3e6eb",
};

function timeText(time, digits = 3) {
  const [size, unit] = time >= 1e6 ? [time / 1e6, "s"] : time >= 1e3 ? [time / 1e3, "ms"] : [time, "µs"];
  return time > 0 ? `${Number(size.toPrecision(digits))} ${unit}` : "0";
}

function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const size = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return bytes > 0 ? `${size >= 100 ? Math.round(size) : Number(size.toPrecision(3))} ${unit}` : "0";
}

const rateText = (rate) => `${Number((rate / 1e9).toPrecision(3))} GB/s`;

/** Clears a canvas, sizes it for the screen, and returns a context in CSS pixels. */
function freshContext(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  context.textBaseline = "middle";
  return context;
}

function drawText(context, text, x, y, align = "left", colour = COLOURS.text) {
  context.fillStyle = colour;
  context.textAlign = align;
  context.fillText(text, x, y);
}

function drawLine(context, points, colour, dash = []) {
  context.strokeStyle = colour;
  context.setLineDash(dash);
  context.beginPath();
  for (const [x, y] of points) context.lineTo(x, y);
  context.stroke();
}

/** `points` are [bytes, slowdown], by rising bytes. */
function drawBudgets(canvas, points, budget) {
  const context = freshContext(canvas);
  if (points.length === 0) return;
  const [left, right, top, bottom] = [36, canvas.clientWidth - 36, 22, canvas.clientHeight - 24];
  const octaves = Math.log2(points.at(-1)[0] / points[0][0]) || 1;
  const worst = Math.max(1.1, ...points.map((point) => point[1]));
  const x = (bytes) => left + (Math.log2(bytes / points[0][0]) / octaves) * (right - left);
  const y = (slowdown) => bottom - (Math.max(slowdown - 1, 0) / (worst - 1)) * (bottom - top);
  drawLine(context, [[left, bottom], [right, bottom]], COLOURS.other);
  drawLine(context, points.map(([bytes, slowdown]) => [x(bytes), y(slowdown)]), COLOURS.compute);
  let labelled = -Infinity;
  for (const [bytes, slowdown] of points) {
    const colour = bytes === budget ? COLOURS.link : COLOURS.compute;
    context.fillStyle = colour;
    context.fillRect(x(bytes) - 3, y(slowdown) - 3, 6, 6);
    if (x(bytes) - labelled < 56) continue;
    labelled = x(bytes);
    drawText(context, `${slowdown.toFixed(2)}×${bytes === budget ? " now" : ""}`, x(bytes), y(slowdown) - 13, "center", colour);
    drawText(context, bytesText(bytes), x(bytes), bottom + 14, "center");
  }
}
