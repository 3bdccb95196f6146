// Users' text enters the page only through textContent. Labels for plotly arrive escaped.
const { plots, shapes, searchLayout } = JSON.parse(document.getElementById("data").textContent);
const CONFIG = { responsive: true, displayModeBar: false, typesetMath: false };
const table = document.getElementById("shapes");
const filter = document.getElementById("filter");

const rate = (value) => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));
const varies = (key) => shapes.some((shape) => shape[key] !== shapes[0][key]);
const columns = [
  { key: "name", heading: "name", hidden: !shapes.some((shape) => shape.name) },
  { key: "problem", heading: "batch × M × N × K" },
  { key: "machine", heading: "machine", hidden: !varies("machine") },
  { key: "template", heading: "winner" },
  { key: "gflops", heading: "GFLOP/s", format: rate },
  { key: "baseline", heading: "baseline", format: rate },
  { key: "speedup", heading: "speed-up", format: (value) => `${value.toFixed(2)}×` },
  { key: "trials", heading: "trials", format: String },
].filter((column) => !column.hidden);

function addRow(shape) {
  shape.row = table.tBodies[0].insertRow();
  shape.row.tabIndex = 0;
  shape.row.onclick = () => choose(shape);
  shape.row.onkeydown = (event) => event.key === "Enter" && choose(shape);
  for (const { key, format } of columns) {
    const cell = shape.row.insertCell();
    cell.textContent = cell.title = shape[key] === null ? "–" : (format ?? String)(shape[key]);
    cell.classList.toggle("number", Boolean(format));
  }
}

function addHeading(column) {
  column.cell = table.tHead.rows[0].appendChild(document.createElement("th"));
  column.cell.classList.toggle("number", Boolean(column.format));
  const button = column.cell.appendChild(document.createElement("button"));
  button.textContent = column.heading;
  button.onclick = () => sortBy(column, column.cell.ariaSort === "ascending" ? -1 : 1);
}

function sortBy({ key, format, cell }, sign) {
  const collator = new Intl.Collator(undefined, { numeric: true });
  shapes.sort((x, y) => sign * (format ? x[key] - y[key] : collator.compare(x[key], y[key])));
  for (const shape of shapes) table.tBodies[0].append(shape.row);
  for (const column of columns) column.cell.ariaSort = null;
  cell.ariaSort = sign > 0 ? "ascending" : "descending";
}

function applyFilter() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const { row, name, problem, machine, template } of shapes) {
    const text = [name, problem, machine, template].join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

function choose(shape) {
  table.querySelector(".chosen")?.classList.remove("chosen");
  shape.row.classList.add("chosen");
  document.getElementById("chosen").textContent = `${shape.name} ${shape.problem}, on ${shape.machine}`;
  document.getElementById("config").textContent = `${shape.template ?? "no winner"} ${shape.config}`;

  const best = { name: "best so far", mode: "lines", line: { color: "#667085", shape: "hv", width: 1.5 }, x: [], y: [] };
  const byTemplate = new Map();
  for (const [trial, gflops, name] of shape.points) {
    if (!byTemplate.has(name)) byTemplate.set(name, { name, mode: "markers", x: [], y: [] });
    byTemplate.get(name).x.push(trial);
    byTemplate.get(name).y.push(gflops);
    best.x.push(trial);
    best.y.push(Math.max(gflops, best.y.at(-1) ?? 0));
  }
  document.getElementById("search").hidden = shape.points.length === 0;
  Plotly.react("search", [...byTemplate.values(), best], structuredClone(searchLayout), CONFIG);
}

plots.forEach(({ data, layout }, index) => Plotly.newPlot(`plot-${index}`, data, layout, CONFIG));
columns.forEach(addHeading);
shapes.forEach(addRow);
filter.oninput = applyFilter;
sortBy(columns.find((column) => column.key === "speedup"), -1);
choose(shapes[0]);
