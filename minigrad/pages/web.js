// Puts the page together, and keeps it in step with the training.

const described = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

const MOST_CURVE_POINTS = 1000;
const REFRESH_MS = 100; // a frame can cost as much as hundreds of steps
const WORK_PER_DRAWING = 20; // the time spent on training between two drawings, in units of a drawing's own

// A long curve is cut into stretches, and keeps the lowest and the highest value of each, so that a spike shows.
function thinned(values) {
  const length = Math.ceil((2 * values.length) / MOST_CURVE_POINTS);
  const places = new Set();
  for (let start = 0; start < values.length; start += length) {
    let [low, high] = [start, start];
    for (let i = start; i < Math.min(start + length, values.length); i++) {
      if (values[i] < values[low]) low = i;
      if (values[i] > values[high]) high = i;
    }
    places.add(0).add(low).add(high).add(values.length - 1);
  }
  const sorted = [...places].sort((a, b) => a - b);
  return { x: sorted.map((place) => place + 1), y: sorted.map((place) => values[place]) };
}

function historyChart(parent, title, curves, { names, startingLoss }) {
  const draw = chart(parent, { title, xLabel: "epoch", integerX: true, mayBeLog: true });
  const latest = html(parent.lastChild.firstChild, "span", { className: "latest" });
  return ({ history, done }) => {
    const series = Object.entries(curves).map(([name, [place]]) => ({ name, ...thinned(history[names[place]]) }));
    latest.textContent = done ? series.map(({ y }) => compact(y.at(-1), 4)).join(" / ") : "";
    // Without this, a loss that has exploded and sunk again would look like one that has learned.
    const start = title === "loss" && done > 1 ? startingLoss : null;
    draw(start === null ? series : [...series, { name: "before training", x: [1, done], y: [start, start], level: true }]);
  };
}

// A rate applies on Enter or on leaving the field, since 1e-3 is 1 on the way.
function connectRate(field, fault, training) {
  const exported = training.rate;
  const inWords = (rate) => (rate < 0 ? "schedule" : String(rate));
  field.placeholder = inWords(exported);
  field.value = exported < 0 ? "" : exported;
  field.onchange = () => {
    try {
      const rate = field.value.trim() ? numberIn(field.value, "the learning rate") : null;
      if (rate < 0) throw new Mistake("A learning rate is 0 or more.");
      training.rate = rate ?? exported;
      fault.hidden = true;
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      Object.assign(fault, { hidden: false, textContent: `${error.message} Still in use: ${inWords(training.rate)}.` });
    }
  };
}

function train(machine, views, isDead) {
  const { epochs, charts, startingLoss } = described.training;
  views.push(...charts.map(([title, curves]) => historyChart(byId("charts"), title, curves, described.training)));
  let [shownState, nextRefresh, drawnAt, drawingMs] = [null, 0, 0, 0];
  const training = new Training(machine, described.training, () => {
    const { state, done, isWaiting } = training;
    const start = performance.now();
    if (state === "running" && state === shownState && !isWaiting && start < nextRefresh) return;
    if (state !== "running" || start - drawnAt >= drawingMs * (isWaiting ? 2 : WORK_PER_DRAWING)) {
      for (const view of views) view(training);
      [drawnAt, drawingMs] = [start, performance.now() - start];
    }
    [shownState, nextRefresh] = [state, performance.now() + REFRESH_MS];
    byId("status").textContent = `Epoch ${done} of ${epochs}`;
    Object.assign(byId("progress"), { max: epochs, value: done });
    const { text, isFault } = outcomeOf(training, startingLoss, isDead);
    Object.assign(byId("note"), { textContent: text, className: isFault ? "fault" : "", ariaBusy: state === "running" });
    byId("pause").textContent = state === "paused" ? "Resume" : "Pause";
    byId("pause").ariaDisabled = state === "finished" || state === "failed"; // `disabled` would drop the focus
    byId("answer").ariaBusy = state === "running"; // or a screen reader would read out every step
    byId("download").disabled = state === "failed";
  });
  byId("pause").onclick = () => training.toggle();
  byId("restart").onclick = () => {
    shownState = null;
    byId("rate").onchange(); // a tap on a button need not take the focus from the field
    training.restart();
  };
  byId("slow").onchange = ({ target }) => (training.slow = target.checked);
  training.slow = byId("slow").checked;
  connectRate(byId("rate"), byId("rate-fault"), training);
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
  window.training = train(machine, [answer, scatter], () => givesOneAnswer(machine, described.prediction, rows));
}

main().catch((error) => {
  const textContent = `This browser cannot run the page, which needs WebAssembly with SIMD. (${error})`;
  Object.assign(byId("status"), { textContent, className: "fault" });
  throw error;
});
