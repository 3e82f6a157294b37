// The model's answer for one row of numbers.

// Whether an array of this dtype can hold the number.
function holds(dtype, number) {
  if (dtype.startsWith("float")) return true;
  const values = 2 ** (dtype.match(/\d+/) ?? 1);
  const low = dtype.startsWith("int") ? -values / 2 : 0;
  return Number.isInteger(number) && number >= low && number < low + values;
}

// The place of the first number in a row that this step cannot take, or -1.
function misfit(step, row) {
  let start = 0;
  for (const { dtype, size } of step.arguments) {
    const place = row.slice(start, start + size).findIndex((number) => !holds(dtype, number));
    if (place >= 0) return start + place;
    start += size;
  }
  return -1;
}

// {scores, label, probabilities}, as far as the model has them; or null if it refuses the row.
function predict(machine, { steps, outputs }, row) {
  const step = steps.find((each) => misfit(each, row) < 0);
  if (!step) return null;
  let start = 0;
  for (const argument of step.arguments) machine.write(argument, row.slice(start, (start += argument.size)));
  if (!machine.run(step)) return null;
  const answer = Object.fromEntries(outputs.map((name, i) => [name, machine.read(step.outputs[i])]));
  return { ...answer, label: answer.label?.[0] };
}

function checkedAnswer(machine, described, row) {
  const place = misfit(described.steps.at(-1), row);
  if (place >= 0) {
    const name = described.features[place];
    throw new Mistake(Number.isInteger(row[place]) ? `The number for ${name} is out of range.` : `Type a whole number for ${name}.`);
  }
  const answer = predict(machine, described, row);
  if (!answer) throw new Mistake("The model refuses these values: one may be out of range, or have to be whole.");
  if (answer.scores.some(Number.isNaN)) throw new Mistake("The model's answer is not a number (NaN).");
  return answer;
}

function addTable(parent, heads, rows) {
  const table = html(parent, "table");
  const top = table.createTHead().insertRow();
  for (const textContent of heads) html(top, "th", { scope: "col", textContent });
  const body = table.createTBody();
  for (const [name, ...cells] of rows) {
    const line = body.insertRow();
    html(line, "th", { scope: "row", textContent: name });
    for (const textContent of cells) html(line, "td", { textContent });
  }
}

function showAnswer(parent, { scores, label, probabilities }, { classes, targets }) {
  const headline = (textContent) => html(parent, "p", { className: "headline", textContent });
  if (classes.length) headline(classes[label]);
  else if (targets.length === 1) return headline(`${targets[0]}: ${brief(scores[0])}`);
  const [names, first, last] = classes.length ? [classes, targets[0], "score"] : [targets, "output", "value"];
  const shown = scores.length < names.length ? ["", brief(scores[0])] : scores.map((score) => brief(score));
  const chance = (i) => (probabilities ? [`${(100 * probabilities[i]).toFixed(1)}%`] : []);
  const heads = [first, ...(probabilities ? ["probability"] : []), last];
  addTable(parent, heads, names.map((name, i) => [name, ...chance(i), shown[i]]));
}

// Returns a function that answers again, for the weights as they are then.
function predictionForm(form, machine, described, first) {
  const [readRow, output] = [addFields(form.querySelector(".fields"), described, first), form.querySelector("#answer")];
  function update() {
    output.replaceChildren();
    try {
      showAnswer(output, checkedAnswer(machine, described, readRow()), described);
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      html(output, "p", { className: "fault", textContent: error.message });
    }
  }
  form.oninput = update;
  form.onsubmit = (event) => {
    event.preventDefault();
    update();
  };
  return update;
}
