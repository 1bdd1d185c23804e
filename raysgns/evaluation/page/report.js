// Fills the page in from the facts that it holds.

const show = (id, text) => byId(id).replaceChildren(text);

// A panel whose content is null is left out, and so is a part of the page that has no other.
function showPanel(id, content) {
  const panel = byId(id).closest("section");
  const part = panel.closest(".part");
  show(id, content ?? "");
  panel.hidden = !content;
  part.hidden = !part.querySelector("section:not([hidden])");
}

function timeTable(run) {
  const total = Object.values(run.seconds).reduce((sum, seconds) => sum + seconds, 0);
  if (!total) return null;
  const figure = (seconds) => `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const rows = Object.entries(run.seconds).map(([phase, seconds]) => [phase, figure(seconds), seconds / total]);
  return table(rows);
}

function showRun(run) {
  const curve = (points, field, name, settings) =>
    lineChart(
      { [name]: points.map((point) => [point.tokens, point[field]]) },
      { across: "tokens trained", ...settings },
    );
  const dropped = Object.entries(run.dropped).map(([reason, count]) => [reason, whole(count)]);
  showPanel("summary", run.summary);
  show("options", Object.entries(run.options).map((option) => option.join("\u00a0")).join(" · "));
  showPanel("loss", curve(run.curve, "loss", "loss"));
  showPanel("held-out", curve(run.held_out, "loss", "held-out loss"));
  showPanel("throughput", curve(run.curve, "tokens_per_second", "tokens a second", { fromZero: true }));
  showPanel("rate", curve(run.curve, "learning_rate", "learning rate", { fromZero: true }));
  showPanel("time", timeTable(run));
  showPanel("dropped", dropped.length ? table(dropped) : null);
}

function showRuns(runs) {
  const title = (run) => `Run ${run.number}: ${run.kind}, ${run.started.slice(0, 16).replace("T", " ")} UTC`;
  const picker = byId("run");
  picker.append(...runs.map((run) => html("option", {}, title(run))));
  picker.hidden = runs.length < 2;
  picker.addEventListener("change", () => showRun(runs[picker.selectedIndex]));
  // A removal has no curves, so the page opens on the last run that has.
  picker.selectedIndex = Math.max(runs.findLastIndex((run) => run.curve.length), 0);
  showRun(runs[picker.selectedIndex]);
}

function showModel(facts) {
  const documents = facts.documents ? ` · ${whole(facts.documents)} documents` : "";
  document.title = `${facts.name}: raysgns report`;
  show("name", facts.name);
  show("size", `${facts.objective} · ${whole(facts.keys)} keys${documents} · ${facts.vector_size} dimensions`);
  byId("unfinished").hidden = facts.finished;
  byId("stages").hidden = facts.objective !== "next-item";

  showPanel("frequencies", lineChart({ count: facts.frequencies }, { across: "rank", logarithmic: true }));
  const first = facts.frequencies.slice(0, 8).map(([, count, key]) => [key, whole(count), count / facts.frequencies[0][1]]);
  showPanel("frequent", first.length ? table(first) : null);
}

function showLife(life) {
  // `fields` maps a line's name to its field. A line that no run has a figure for is left out.
  const chart = (id, runs, fields, settings) => {
    const line = (name, field) =>
      runs.filter((run) => field in run).map((run) => [run.run, run[field], `${name}, ${run.title}`]);
    const lines = Object.entries(fields).map(([name, field]) => [name, line(name, field)]);
    const series = Object.fromEntries(lines.filter(([, points]) => points.length));
    showPanel(id, lineChart(series, { across: "run", ...settings }));
  };
  const counting = { fromZero: true, counts: true };
  const documents = life.some((run) => run.documents) ? { documents: "documents" } : {};
  chart("life-loss", life, { training: "loss", "held out": "held_out" });
  chart("drift", life, { mean: "mean_cosine", "10th percentile": "lowest_tenth" });
  chart("vocabulary", life, { keys: "keys", ...documents }, counting);
  chart("turnover", life.slice(1), { added: "keys_added", evicted: "keys_evicted" }, counting);
}

const facts = JSON.parse(byId("facts").textContent);
showModel(facts);
showLife(facts.life);
showRuns(facts.runs);
showExplorer(facts);
