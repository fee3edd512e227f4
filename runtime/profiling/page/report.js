// Fills the page. Every name goes in as text, never as markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function fillSummary(s) {
  const percent = (time) => `${((100 * time) / s.step).toFixed(1)}%`;
  document.title = byId("title").textContent = data.title;
  byId("source").textContent = data.predicted ? "Predicted, not measured" : "Measured";
  byId("source").classList.toggle("predicted", data.predicted);
  byId("context").textContent = (data.predicted ? `One simulated step, on the costs of ${data.costs}`
    : `${data.steps.length} step${data.steps.length > 1 ? "s" : ""} on ${data.machine}`)
    + `, in ${bytesText(data.budget)} of device memory. In core it takes ${bytesText(data.inCore)}.`;
  byId("verdict").textContent = s.verdict;
  byId("advice").textContent = `${s.advice}.`;
  for (const [name, time, colour] of [
    ["kernels", s.compute - s.recompute, COLOURS.compute],
    ["recomputation", s.recompute, COLOURS.recompute],
    ["waiting for copies", s.link, COLOURS.link],
    ["waiting for data", s.data, COLOURS.data],
    ...(data.ranks > 1 ? [["waiting for other ranks", s.ranks, COLOURS.collectives]] : []),
    ["launches", Math.max(s.stall - s.link - s.data - s.ranks, 0), COLOURS.other],
  ]) {
    Object.assign(add(byId("shares"), "div").style, { width: percent(time), background: colour });
    const entry = add(byId("legend"), "span");
    add(entry, "i").style.background = colour;
    entry.append(`${name} ${percent(time)}`);
  }
  const figures = [
    [data.predicted ? "Predicted step" : "Step", timeText(s.step)],
    ...(data.predicted ? [] : [["Predicted", timeText(s.planned)]]),
    ["Lower bound", timeText(s.bound)], ["Compute", timeText(s.compute)], ["Stalled", timeText(s.stall)],
    ["Copying", timeText(s.copy)], ["Copies hidden", `${(100 * s.hidden).toFixed(1)}%`],
    ["Upload", rateText(s.up)], ["Download", rateText(s.down)],
    ...(data.ranks > 1 ? [["Ranks", data.ranks], ["Collectives", timeText(s.collectives)],
      ["Collectives hidden", `${(100 * s.collectivesHidden).toFixed(1)}%`]] : []),
    ...(data.slabs > 1 ? [["Slabs", data.slabs], ["Halo copies", bytesText(data.halos)]] : []),
  ];
  for (const [name, value] of figures) {
    const figure = add(byId("figures"), "div");
    add(figure, "dt", name);
    add(figure, "dd", value);
  }
}

/** `columns` are [heading, format]. Those without a format hold text. */
function fillTable(table, columns, rows, sortedBy) {
  const head = add(add(table, "thead"), "tr");
  const body = add(table, "tbody");
  const sort = (column, rising) => {
    const compare = columns[column][1] ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
    for (const cell of head.cells) cell.removeAttribute("aria-sort");
    head.cells[column].setAttribute("aria-sort", rising ? "ascending" : "descending");
    body.replaceChildren();
    for (const row of [...rows].sort((a, b) => (rising ? 1 : -1) * compare(a[column], b[column]))) {
      const line = add(body, "tr");
      columns.forEach(([, format], i) => add(line, "td", format ? format(row[i]) : row[i]).classList.toggle("text", !format));
    }
  };
  columns.forEach(([heading, format], column) => {
    const cell = add(head, "th");
    cell.classList.toggle("text", !format);
    add(cell, "button", heading);
    cell.addEventListener("click", () => {
      const order = cell.getAttribute("aria-sort");
      sort(column, order ? order === "descending" : !format);
    });
  });
  sort(sortedBy, false);
}

fillSummary(data.summary);
fillTable(byId("stalls"), [["Layer"], ["Tensor"], ["Awaited"], ["Time", timeText]],
  data.summary.stalls.map(([layer, tensor, forRoom, time]) => [layer, tensor, forRoom ? "download" : "upload", time]), 3);
fillTable(byId("layers"), [["Layer"], ["Compute", timeText], ["Of which recomputed", timeText], ["Stalls on its tensors", timeText],
  ["Uploaded", bytesText], ["Downloaded", bytesText]], data.layers, 1);

const timeline = new Timeline(byId("timeline"), byId("tip"), data);
const showBudgets = () => drawBudgets(byId("budgets"), data.budgets, Math.min(data.budget, data.inCore));
showBudgets();
byId("zoom-in").addEventListener("click", () => timeline.zoom(0.5));
byId("zoom-out").addEventListener("click", () => timeline.zoom(2));
byId("zoom-all").addEventListener("click", () => timeline.show(0, timeline.length));
addEventListener("resize", () => { timeline.draw(); showBudgets(); });
