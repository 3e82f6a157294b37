// The training rows beside the model's present answers.

const CURVE_POINTS = 200;

// The inputs of the rows that are drawn, each as one list of numbers.
function shownRows(machine, { tables, rows, total }) {
  return rows.map((row) =>
    tables.flatMap((table) => machine.read(table, (row * table.size) / total, ((row + 1) * table.size) / total)),
  );
}

// Returns a function that draws again, for the weights as they are then.
function scatterChart(parent, machine, described, prediction, rows) {
  const { features, targets, classes } = prediction;
  const truth = described.truth.map((region) => machine.read(region));
  const column = (i) => rows.map((row) => row[i]);
  const answers = (inputs) => inputs.map((row) => predict(machine, prediction, row));
  const estimate = (answer, i) => (answer?.probabilities ?? answer?.scores)?.[i];
  const named = (text, i) => (targets.length > 1 ? `${targets[i]}: ${text}` : text);
  const part = rows.length < described.total ? ` (${rows.length} of ${described.total} rows)` : "";

  function byClass() {
    const options = { title: `Data by predicted class${part}`, integerY: features.length === 1 };
    const draw = chart(parent, options);
    const axes = [...described.axes];
    function update() {
      const labels = answers(rows).map((answer) => answer?.label);
      const [x, y] = [column(axes[0]), features.length > 1 ? column(axes[1]) : (truth[0] ?? labels)];
      [options.xLabel, options.yLabel] = [features[axes[0]], features.length > 1 ? features[axes[1]] : targets[0]];
      const where = (keep) => ({ x: x.filter((_, i) => keep(i)), y: y.filter((_, i) => keep(i)) });
      const series = classes.map((name, label) => ({ name, dots: true, ...where((i) => labels[i] === label) }));
      const wrong = truth.map((actual) => ({ name: "wrong", rings: true, ...where((i) => labels[i] !== actual[i]) }));
      draw([...series, ...wrong]);
    }
    if (features.length > 2) {
      const fields = html(parent.lastChild, "div", { className: "fields" });
      ["Across", "Up"].forEach((text, i) => {
        select(fields, text, features, axes[i]).onchange = ({ target }) => {
          axes[i] = target.selectedIndex;
          update();
        };
      });
    }
    return update;
  }

  function curve() {
    const draw = chart(parent, { title: `Data and fit${part}`, xLabel: features[0], yLabel: targets.length > 1 ? "" : targets[0] });
    const x = column(0);
    const [low, high] = [Math.min(...x), Math.max(...x)];
    const even = Array.from({ length: CURVE_POINTS }, (_, i) => low + ((high - low) * i) / (CURVE_POINTS - 1));
    const grid = described.tables[0].dtype.startsWith("float") ? even : [...new Set(even.map(Math.round))];
    const data = truth.map((y, i) => ({ name: named("data", i), x, y, dots: true }));
    return () => {
      const found = answers(grid.map((value) => [value]));
      const line = (_, i) => ({ name: named("model", i), x: grid, y: found.map((answer) => estimate(answer, i)) });
      draw([...data, ...Array.from({ length: described.curves }, line)]);
    };
  }

  function againstTruth() {
    const draw = chart(parent, { title: `Predicted against actual${part}`, xLabel: "actual", yLabel: "predicted" });
    const ends = [Math.min(...truth.flat()), Math.max(...truth.flat())];
    return () => {
      const found = answers(rows);
      const series = truth.map((x, i) => ({ name: targets[i], x, y: found.map((answer) => estimate(answer, i)), dots: true }));
      draw([...series, { name: "a perfect fit", x: ends, y: ends }]);
    };
  }

  if (classes.length) return byClass();
  if (features.length === 1) return curve();
  return truth.length ? againstTruth() : () => {};
}
