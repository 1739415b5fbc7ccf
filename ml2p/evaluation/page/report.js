// Draws the tables and charts. Names reach the page only as text nodes.
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const fixed = (digits) => (x) => (x === null ? "" : x.toFixed(digits));

function add(parent, tag, attributes = {}, text = "") {
  const node = tag === "svg" || parent instanceof SVGElement
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function ticks([low, high]) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = unit * [1, 2, 5, 10].find((m) => (high - low) / (m * unit) <= 6);
  const first = Math.ceil(low / step - 1e-9);
  const count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, i) => +((first + i) * step).toPrecision(10));
}

function extent(values) {
  const low = values.reduce((a, b) => Math.min(a, b), Infinity);
  const high = values.reduce((a, b) => Math.max(a, b), -Infinity);
  const margin = (high - low) / 12 || 0.5;
  return [low - margin, high + margin];
}

// Axes, and a few ways to draw within them. Without a yLabel there is no y axis.
function chart(parent, { xs, ys, xLabel, yLabel, height = 250, wholeX = false }) {
  const svg = add(parent, "svg", { viewBox: `0 0 340 ${height}`, role: "img", "aria-label": `${yLabel ?? "Persons"} by ${xLabel}` });
  const left = yLabel ? 52 : 10, bottom = height - 34;
  const x = (v) => left + ((v - xs[0]) / (xs[1] - xs[0])) * (330 - left);
  const y = (v) => bottom - ((v - ys[0]) / (ys[1] - ys[0])) * (bottom - 10);
  for (const t of ticks(xs).filter((t) => !wholeX || Number.isInteger(t))) {
    add(svg, "line", { x1: x(t), x2: x(t), y1: 10, y2: bottom, class: "rule" });
    add(svg, "text", { x: x(t), y: bottom + 14, "text-anchor": "middle" }, t);
  }
  add(svg, "text", { x: (left + 330) / 2, y: height - 4, "text-anchor": "middle" }, xLabel);
  if (yLabel) {
    for (const t of ticks(ys)) {
      add(svg, "line", { x1: left, x2: 330, y1: y(t), y2: y(t), class: "rule" });
      add(svg, "text", { x: left - 5, y: y(t) + 4, "text-anchor": "end" }, t);
    }
    add(svg, "text", { transform: `translate(11 ${bottom / 2 + 5}) rotate(-90)`, "text-anchor": "middle" }, yLabel);
  }
  return {
    line: (points, kind, title = "") => add(add(svg, "polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" "), class: kind }), "title", {}, title),
    dot: (a, b, title = "", kind = "mark") => add(add(svg, "circle", { cx: x(a), cy: y(b), r: 3, class: kind }), "title", {}, title),
    bar: (from, to, top) => add(svg, "rect", { x: x(from), width: x(to) - x(from) - 1, y: y(top), height: y(0) - y(top), class: "bar" }),
  };
}

// The item table, and the chosen item's curve.
const COLUMNS = [
  ["item", "Item"], ["reasons", "Flags"], ["answers", "Answers", (x) => x.toLocaleString("en")],
  ["p_correct", data.graded ? "Credit" : "Correct", fixed(2)], ["mdisc", "MDISC", fixed(2)], ["mdiff", "MDIFF", fixed(2)],
  ["d", "d", fixed(2)], ["infit", "Infit", fixed(2)], ["outfit", "Outfit", fixed(2)],
  ["rmsd", "RMSD", fixed(3)], ["rest_correlation", "Item-rest r", fixed(2)],
];
const PAGE = 250;
const view = { items: data.items.toSorted((a, b) => !!b.reasons - !!a.reasons), shown: PAGE, chosen: null };

function sortBy(key, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  view.items.sort(({ [key]: a }, { [key]: b }) => (a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b)));
  drawTable();
}

function drawTable() {
  const wanted = byId("search").value.toLowerCase(), body = byId("table").tBodies[0];
  const found = view.items.filter((item) => `${item.item} ${item.reasons ?? ""}`.toLowerCase().includes(wanted));
  body.replaceChildren();
  for (const item of found.slice(0, view.shown)) {
    const row = add(body, "tr", { class: item.reasons ? "flagged" : "" });
    row.classList.toggle("chosen", item === view.chosen);
    add(add(row, "td", { class: "text", title: item.item }), "button", {}, item.item);
    add(row, "td", { class: "text", title: item.reasons ?? "" }, item.reasons ?? "");
    for (const [key, , format] of COLUMNS.slice(2)) add(row, "td", {}, format(item[key]));
    row.onclick = () => {
      body.querySelector(".chosen")?.classList.remove("chosen");
      row.classList.add("chosen");
      drawCurve(item);
      byId("curve").scrollIntoView({ block: "nearest" });
    };
  }
  byId("more").hidden = found.length <= view.shown;
  byId("more").textContent = `Show more: ${view.shown} of ${found.length.toLocaleString("en")} are listed`;
}

function drawCurve(item) {
  view.chosen = item;
  const figure = byId("curve");
  figure.replaceChildren();
  const caption = add(figure, "figcaption");
  add(caption, "b", {}, item.item);
  add(caption, "em", {}, item.reasons ? ` ${item.reasons}` : "");
  const plot = chart(figure, { xs: [-3, 3], ys: [0, 1], xLabel: "Ability from the other answers (SD)", yLabel: data.graded ? "Share of the highest score" : "Proportion correct" });
  const within = (ability) => Math.max(-3, Math.min(3, ability));
  plot.line(item.curve.map(([, ability, , modelled]) => [within(ability), modelled]), "trace");
  for (const [count, ability, observed] of item.curve) {
    const centre = (observed * count + 2) / (count + 4), half = 1.96 * Math.sqrt((centre * (1 - centre)) / (count + 4));
    plot.line([[within(ability), Math.max(0, centre - half)], [within(ability), Math.min(1, centre + half)]], "mark");
    plot.dot(within(ability), observed, `${count} answers`);
  }
  const slopes = item.slopes.map(([k, a, se]) => `${data.skills[k]} ${a.toFixed(2)}${se === null ? "" : ` ± ${se.toFixed(2)}`}`);
  add(add(figure, "p"), "small", {}, `Line: the model. Points: the data, with 95% intervals. Discrimination (± SE): ${slopes.join(", ")}.`);
  const others = (item.others ?? []).map(([name, x, se]) => `${name} ${x.toFixed(2)} ± ${se.toFixed(2)}`);
  if (others.length) add(add(figure, "p"), "small", {}, `${data.graded ? "Thresholds" : "Guessing"}: ${others.join(", ")}.`);
}

function drawMaps() {
  data.histogram.forEach((counts, k) => {
    const { reach } = data, top = Math.max(...counts), width = (2 * reach) / counts.length;
    const plot = chart(byId(`map-${k}`), { xs: [-reach, reach], ys: [-0.3, 1], xLabel: "Ability", height: 140 });
    counts.forEach((count, i) => plot.bar(i * width - reach, (i + 1) * width - reach, count / top));
    for (const item of data.items.filter((i) => i.mdiff !== null && i.slopes.some(([skill]) => skill === k))) {
      const at = Math.max(-reach, Math.min(reach, item.mdiff));
      plot.line([[at, -0.28], [at, -0.06]], item.reasons ? "mark bad" : "mark", item.item);
    }
  });
}

function drawCorrelation(table) {
  const names = data.skills.map((skill, k) => skill + (data.identified[k] ? "" : " *"));
  const head = add(table, "tr");
  for (const name of ["", ...names.slice(0, -1)]) add(head, "th", { title: name }, name);
  names.forEach((name, i) => {
    if (i === 0) return;
    const row = add(table, "tr");
    add(row, "td", { class: "text" }, name);
    data.correlation[i].slice(0, i).forEach((r, k) => {
      const style = `background: rgb(${r < 0 ? "192 57 43" : "37 99 168"} / ${Math.abs(r)}); color: ${Math.abs(r) > 0.65 ? "#fff" : "inherit"}`;
      const cell = add(row, "td", { style, title: `${name}, ${names[k]}` }, r.toFixed(2));
      if (data.correlation_se[i][k] !== null) add(cell, "small", {}, `±${data.correlation_se[i][k].toFixed(3)}`);
    });
  });
}

function drawDrift(figure) {
  const shared = data.items.filter((item) => item.earlier_b !== null);
  const change = (item) => -item.d - item.earlier_b, xs = extent(shared.map((item) => item.earlier_b));
  const plot = chart(figure, { xs, ys: extent([-0.3, 0.3, ...shared.map(change)]), xLabel: "Earlier difficulty b", yLabel: "Change in b" });
  plot.line([[xs[0], 0], [xs[1], 0]], "guide");
  for (const item of shared) plot.dot(item.earlier_b, change(item), item.item, item.drifted ? "mark bad" : "mark");
}

function drawCalibration() {
  const plot = chart(byId("calibration"), { xs: [0, 1], ys: [0, 1], xLabel: "Predicted", yLabel: "Observed proportion correct" });
  plot.line([[0, 0], [1, 1]], "guide");
  for (const [count, observed, predicted] of data.calibration) plot.dot(predicted, observed, `${count} answers`);
}

function drawConvergence() {
  const { measure, curve } = data.convergence, points = curve.map((value, i) => [i + 1, value]);
  const axes = measure === "loss"
    ? { ys: extent(curve), xLabel: "Round", yLabel: "Loss a person" }
    : { ys: [0, extent([0, ...curve])[1]], xLabel: "Pass", yLabel: "Standard errors from the optimum" };
  const plot = chart(byId("convergence"), { xs: [0.5, curve.length + 0.5], wholeX: true, ...axes });
  plot.line(points, "trace");
  for (const point of points) plot.dot(...point);
}

const headings = add(byId("table").tHead, "tr");
for (const [key, label, format] of COLUMNS) {
  const heading = add(headings, "th", { class: format ? "" : "text" });
  add(heading, "button", {}, label);
  heading.onclick = () => sortBy(key, heading);
}
byId("search").oninput = drawTable;
byId("more").onclick = () => { view.shown += 4 * PAGE; drawTable(); };
for (const link of document.querySelectorAll("a[data-item]")) {
  link.onclick = () => { drawCurve(data.items.find((item) => item.item === link.dataset.item)); drawTable(); };
}
drawCurve(view.items[0]);
drawTable();
drawMaps();
drawCalibration();
drawConvergence();
if (byId("correlation")) drawCorrelation(byId("correlation"));
if (byId("drift")) drawDrift(byId("drift"));
