// Elements, tables and line charts. Strings only ever become text nodes, so a key is never read as markup.

const byId = (id) => document.getElementById(id);
const whole = (number) => number.toLocaleString("en");
const brief = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 5 });

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", { class: "note" }, text);

// A row is [label, figure], or [label, figure, share] to get a bar.
function table(rows) {
  const bar = (share) => html("td", { class: "track" }, html("div", { class: "bar", style: `width:${100 * share}%` }));
  const row = ([label, figure, ...share]) =>
    html("tr", {}, html("td", {}, label), ...share.map(bar), html("td", { class: "number" }, figure));
  return html("table", {}, ...rows.map(row));
}

// Round ticks that enclose the values, and a function from a value to its place between two pixels.
function axis(values, from, to, { logarithmic, integers }) {
  const scale = logarithmic ? (value) => Math.log10(Math.max(value, 1)) : (value) => value;
  const least = scale(Math.min(...values));
  const most = scale(Math.max(...values));
  const rough = (most - least || Math.abs(most) || 1) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = [1, 2, 5, 10].map((factor) => factor * power).find((size) => size >= rough);
  const step = logarithmic || integers ? Math.max(round, 1) : round;
  const first = Math.floor(least / step);
  const steps = Math.max(Math.ceil(most / step) - first, 1);
  const ticks = Array.from({ length: steps + 1 }, (_, i) => (first + i) * step);
  return {
    ticks: logarithmic ? ticks.map((tick) => 10 ** tick) : ticks,
    place: (value) => from + ((scale(value) / step - first) / steps) * (to - from),
  };
}

// `series` maps a name to points [x, y] or [x, y, remark]. Lone points make no chart, and give null.
function lineChart(series, { across, logarithmic = false, fromZero = false, counts = false }) {
  if (!Object.values(series).some((line) => line.length > 1)) return null;
  const points = Object.values(series).flat();
  const [width, height, left, right, top, bottom] = [560, 220, 50, 540, 18, 184];
  const x = axis(points.map((point) => point[0]), left, right, { logarithmic, integers: true });
  const levels = points.map((point) => point[1]).concat(fromZero ? [0] : []);
  const y = axis(levels, bottom, top, { logarithmic, integers: counts });
  const label = (text, atX, atY, anchor) => svg("text", { x: atX, y: atY, "text-anchor": anchor }, text);

  const chart = svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" });
  chart.setAttribute("aria-label", `${Object.keys(series).join(" and ")} by ${across}`);
  for (const tick of y.ticks) {
    const level = y.place(tick);
    chart.append(svg("line", { class: "grid", x1: left, x2: right, y1: level, y2: level }));
    chart.append(label(brief(tick), left - 6, level + 4, "end"));
  }
  chart.append(...x.ticks.map((tick) => label(brief(tick), x.place(tick), bottom + 16, "middle")));
  chart.append(label(across, (left + right) / 2, height - 3, "middle"));

  Object.entries(series).forEach(([name, line], number, all) => {
    const dot = ([u, v, remark = name]) =>
      svg(
        "circle",
        { cx: x.place(u), cy: y.place(v), r: line.length > 40 ? 1.5 : 3 },
        svg("title", {}, `${remark}: ${brief(v)} at ${across} ${whole(u)}`),
      );
    const path = svg("polyline", { points: line.map(([u, v]) => `${x.place(u)},${y.place(v)}`).join(" ") });
    const legend = all.length > 1 ? [svg("text", { class: "legend", x: left + 60 * number, y: 10 }, name)] : [];
    chart.append(svg("g", { class: `series-${number}` }, path, ...line.map(dot), ...legend));
  });
  return chart;
}
