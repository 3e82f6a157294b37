// Puts the page together, and keeps it in step with the training.

const described = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const MOST_CURVE_POINTS = 1000;
const REFRESH_MS = 100; // a frame can cost as much as hundreds of steps
const WORK_PER_DRAWING = 20; // the time spent on training between two drawings, in units of a drawing's own

function historyChart(parent, title, curves, names) {
  const draw = chart(parent, { title, xLabel: "epoch", integerX: true });
  const latest = html(parent.lastChild.firstChild, "span", { className: "latest" });
  return ({ history, done }) => {
    const count = Math.min(done, MOST_CURVE_POINTS);
    const x = Array.from({ length: count }, (_, i) => 1 + Math.round((i * (done - 1)) / Math.max(count - 1, 1)));
    const values = (place) => x.map((epoch) => history[names[place]][epoch - 1]);
    const series = Object.entries(curves).map(([name, [place]]) => ({ name, x, y: values(place) }));
    latest.textContent = done ? series.map(({ y }) => brief(y.at(-1), 4)).join(" / ") : "";
    draw(series);
  };
}

function noteOn({ state, done, seconds }) {
  if (state === "finished") return `Finished, after ${brief(seconds, 2)} s of training.`;
  if (state !== "failed") return state === "paused" ? "Paused." : "";
  return (
    `Training stopped in epoch ${done + 1}: the loss or a weight became NaN or infinite, ` +
    "or a value failed one of the model's checks. Try a lower learning rate, and restart."
  );
}

function connectRate(field, training) {
  const exported = training.rate;
  field.placeholder = described.training.isScheduled ? "schedule" : exported;
  if (!described.training.isScheduled) field.value = exported;
  field.oninput = () => {
    byId("rate-fault").hidden = field.validity.valid;
    if (field.validity.valid) training.rate = field.value ? field.valueAsNumber : exported;
  };
}

function train(machine, views) {
  const { epochs, charts, names } = described.training;
  views.push(...charts.map(([title, curves]) => historyChart(byId("charts"), title, curves, names)));
  let [shownState, nextRefresh, nextDrawing] = [null, 0, performance.now() + REFRESH_MS];
  const training = new Training(machine, described.training, () => {
    const { state, done } = training;
    const start = performance.now();
    const isHurrying = state === "running" && !training.slow;
    if (isHurrying && state === shownState && start < nextRefresh) return;
    if (!isHurrying || start > nextDrawing) {
      for (const view of views) view(training);
      nextDrawing = start + (performance.now() - start) * WORK_PER_DRAWING;
    }
    [shownState, nextRefresh] = [state, performance.now() + REFRESH_MS];
    byId("status").textContent = `Epoch ${done} of ${epochs}`;
    Object.assign(byId("progress"), { max: epochs, value: done });
    Object.assign(byId("note"), { textContent: noteOn(training), className: state === "failed" ? "fault" : "" });
    byId("pause").textContent = state === "paused" ? "Resume" : "Pause";
    byId("pause").ariaDisabled = state === "finished" || state === "failed"; // `disabled` would drop the focus
    byId("answer").ariaBusy = state === "running"; // or a screen reader would read out every step
    byId("download").disabled = state === "failed";
  });
  byId("pause").onclick = () => training.toggle();
  byId("restart").onclick = () => {
    shownState = null;
    training.restart();
  };
  byId("slow").onchange = ({ target }) => (training.slow = target.checked);
  connectRate(byId("rate"), training);
  training.restart();
  return training;
}

async function main() {
  document.title = document.querySelector("h1").textContent = described.title;
  byId("summary").textContent = described.summary;
  if (!described.training) for (const element of document.querySelectorAll(".training")) element.remove();
  const machine = await instantiate(described.module);
  byId("download").onclick = () => downloadModel(machine, described.download);

  const rows = described.training ? shownRows(machine, described.scatter) : [];
  const answer = predictionForm(byId("form"), machine, described.prediction, rows[0]);
  answer();
  if (!described.training) return (byId("status").textContent = "Type values to see the model's answer.");
  const scatter = scatterChart(byId("charts"), machine, described.scatter, described.prediction, rows);
  window.training = train(machine, [answer, scatter]);
}

main().catch((error) => {
  const textContent = `This browser cannot run the page, which needs WebAssembly with SIMD. (${error})`;
  Object.assign(byId("status"), { textContent, className: "fault" });
  throw error;
});
