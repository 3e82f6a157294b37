// The model's answer for one row of numbers, and the form that asks for a row.

const MOST_FIELDS = 40; // more numbers than this are pasted into one box

const brief = (number, digits = 6) => String(Number(number.toPrecision(digits)));

// {scores, label, probabilities}, as far as the model has them; or null if the row fails one of its checks.
function predict(machine, { step }, row) {
  let start = 0;
  for (const argument of step.arguments) machine.write(argument, row.slice(start, (start += argument.size)));
  if (!machine.run(step)) return null;
  const [scores, label, probabilities] = step.outputs.map((output) => machine.read(output));
  return { scores, label: label?.[0], probabilities };
}

// The dtype of each number in a row.
const dtypesOf = ({ step }) => step.arguments.flatMap(({ dtype, size }) => Array(size).fill(dtype));

function labelled(parent, text, tag, properties) {
  const label = html(parent, "label");
  html(label, "span", { textContent: text });
  return html(label, tag, properties);
}

function select(parent, text, choices, chosen) {
  const element = labelled(parent, text, "select");
  choices.forEach((choice, i) => element.add(new Option(choice, i, false, i === chosen)));
  return element;
}

const numberIn = (text) => (text.trim() ? Number(text) : NaN);

const DAY = 86400; // seconds

// The inputs for a date in seconds since 1970, as `Column.encode` makes them.
function dateInputs(time, { offset, cycles }) {
  const weekday = (((Math.floor(time / DAY) + 3) % 7) + 7) % 7;
  const parts = cycles.flatMap((period) =>
    period
      ? [Math.sin((2 * Math.PI * time) / period), Math.cos((2 * Math.PI * time) / period)]
      : Array.from({ length: 7 }, (_, day) => Number(day === weekday)),
  );
  return [(time - offset) / DAY, ...parts];
}

// A field for a number or a date. Returns a function that reads its inputs. If gaps are marked, it may be left empty.
function addNumber(parent, name, shown, typical, coding) {
  const { offset, cycles, marksGaps } = coding;
  const field = labelled(parent, name, "input", cycles ? { type: "datetime-local", step: 1 } : { type: "number", step: "any" });
  if (cycles) field.valueAsNumber = 1000 * Math.round(shown);
  else field.value = brief(shown, offset ? 15 : 7);
  if (marksGaps) field.placeholder = "unknown";
  return () => {
    const isGap = marksGaps && !field.value && !field.validity.badInput;
    const number = isGap ? typical : field.valueAsNumber / (cycles ? 1000 : 1);
    const inputs = cycles ? dateInputs(number, coding) : [number - offset];
    return marksGaps ? [...inputs, Number(isGap)] : inputs;
  };
}

// Add the fields, filled with `first` if there is such a row. Returns a function that reads the row from them.
function addFields(parent, { columns, features }, first) {
  const isPlainNumber = ([, typical, coding]) =>
    !Array.isArray(typical) && !coding?.offset && !coding?.cycles && !coding?.marksGaps;
  if (columns.length > MOST_FIELDS && columns.every(isPlainNumber)) {
    const value = (first ?? columns.map(([, typical]) => typical)).map((number) => brief(number, 7)).join(", ");
    const text = `${features.length} numbers, from ${features[0]} to ${features.at(-1)}, separated by commas or spaces`;
    const box = labelled(parent, text, "textarea", { value, rows: 5 });
    return () => box.value.split(/[\s,;]+/).filter(Boolean).map(numberIn);
  }
  let place = 0;
  const readers = columns.map(([name, typical, coding = { offset: 0 }]) => {
    if (Array.isArray(typical)) {
      const shown = first?.slice(place, (place += typical.length));
      const list = select(parent, name, coding.hasOthers ? [...typical, "(another)"] : typical, shown?.indexOf(1));
      return () => typical.map((_, i) => Number(i === list.selectedIndex));
    }
    const shown = first ? Number(brief(first[place], 7)) * (coding.cycles ? DAY : 1) + coding.offset : typical;
    const read = addNumber(parent, name, shown, typical, coding);
    place += read().length;
    return read;
  });
  return () => readers.flatMap((read) => read());
}

// What is wrong with a typed row, if anything.
function faultIn(row, described) {
  const [{ features }, dtypes] = [described, dtypesOf(described)];
  if (row.length !== features.length) return `Give ${features.length} numbers; there are ${row.length}.`;
  for (const [i, number] of row.entries()) {
    const [, kind, bits = 1] = dtypes[i].match(/(\D+)(\d+)?/);
    if (Number.isNaN(number)) return `Type a number for ${features[i]}.`;
    if (kind === "float") continue;
    const [low, high] = kind === "int" ? [-(2 ** (bits - 1)), 2 ** (bits - 1)] : [0, 2 ** bits];
    if (!Number.isInteger(number)) return `Type a whole number for ${features[i]}.`;
    if (number < low || number >= high) return `The number for ${features[i]} is out of range.`;
  }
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

function showAnswer(parent, answer, { classes, targets }) {
  const headline = (textContent) => html(parent, "p", { className: "headline", textContent });
  const { scores, label, probabilities } = answer;
  if (!classes.length) {
    if (targets.length === 1) return headline(`${targets[0]}: ${brief(scores[0])}`);
    return addTable(parent, ["output", "value"], targets.map((name, i) => [name, brief(scores[i])]));
  }
  headline(classes[label]);
  const shown = scores.length === 1 ? ["", brief(scores[0])] : scores.map((score) => brief(score));
  const chance = (i) => (probabilities ? [`${(100 * probabilities[i]).toFixed(1)}%`] : []);
  const heads = [targets[0], ...(probabilities ? ["probability"] : []), "score"];
  addTable(parent, heads, classes.map((name, i) => [name, ...chance(i), shown[i]]));
}

// Returns a function that answers again, for the weights as they are then.
function predictionForm(form, machine, described, first) {
  const [readRow, output] = [addFields(form.querySelector(".fields"), described, first), form.querySelector("#answer")];
  const refuse = (textContent) => html(output, "p", { className: "fault", textContent });
  function update() {
    output.replaceChildren();
    const row = readRow();
    const fault = faultIn(row, described);
    if (fault) return refuse(fault);
    const answer = predict(machine, described, row);
    if (!answer) return refuse("The model refuses these values: one may be out of its range.");
    if (answer.scores.some(Number.isNaN)) return refuse("The model's answer is not a number (NaN).");
    showAnswer(output, answer, described);
  }
  form.oninput = update;
  form.onsubmit = (event) => {
    event.preventDefault();
    update();
  };
  return update;
}
