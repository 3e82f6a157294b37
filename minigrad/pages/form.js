// Fields for one row of a model's inputs, and the reading of typed numbers.

const MANY_FIELDS = 40; // a longer row is easier to paste than to type
const DAY = 86400; // seconds

// What is wrong with something typed, in words for the reader.
class Mistake extends Error {}

const brief = (number, digits = 6) => String(Number(number.toPrecision(digits)));

// With the digits that a number has, and not those that float32 adds to it.
const inFull = (number) => brief(number, Math.fround(number) === number && !Number.isInteger(number) ? 7 : 15);

// Either a point or a comma marks decimals. But the one that is not `usual` may mark thousands, as in 1,200.
// Fields are plain text, since a browser's field for numbers drops a comma as it is typed.
function numberIn(typed, name, usual = ".") {
  const text = typed.normalize("NFKC").replace("\u2212", "-").trim();
  if (!/^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text)) {
    throw new Mistake(`Type a number for ${name}, such as 1234${usual}5.`);
  }
  if (/^[-+]?[1-9]\d{0,2}[.,]\d{3}$/.test(text) && !text.includes(usual)) {
    throw new Mistake(`For ${name}, type either ${text.replace(/[.,]/, "")} or ${text.replace(/[.,]/, usual)}.`);
  }
  const number = Number(text.replace(",", "."));
  if (!Number.isFinite(Math.fround(number))) throw new Mistake(`The number for ${name} is too large.`);
  return number;
}

// Where spaces or semicolons part the numbers, a comma inside one is its decimal mark.
const cellsIn = (text) => text.split(/[ \t;]/.test(text.trim()) ? /,?[\s;]+|,$/ : /[,\s]+/).filter(Boolean);

const announce = (element) => element.dispatchEvent(new Event("input", { bubbles: true }));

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

// The inputs for a value, as `Column.encode` makes them. A gap is null, and a date is in seconds since 1970.
function encode(value, { kind, fill, offset, cycles, marksGaps }) {
  const number = value ?? fill;
  const weekday = (((Math.floor(number / DAY) + 3) % 7) + 7) % 7;
  const parts = cycles.flatMap((period) =>
    period
      ? [Math.sin((2 * Math.PI * number) / period), Math.cos((2 * Math.PI * number) / period)]
      : Array.from({ length: 7 }, (_, day) => Number(day === weekday)),
  );
  return [(number - offset) / (kind === "date" ? DAY : 1), ...parts, ...(marksGaps ? [Number(value === null)] : [])];
}

// The reverse. With no inputs, the typical value.
function decode(inputs, { kind, fill, offset, marksGaps }) {
  if (!inputs) return fill;
  return marksGaps && inputs.at(-1) ? null : Number(inFull(inputs[0])) * (kind === "date" ? DAY : 1) + offset;
}

// For each kind of column: add a field that shows these inputs, and return a function that reads its inputs.
const FIELDS = {
  plain(parent, { name }, inputs) {
    const field = labelled(parent, name, "input", { value: inFull(inputs?.[0] ?? 0) });
    return () => [numberIn(field.value, name)];
  },
  number(parent, column, inputs) {
    const [{ name, decimal, gaps }, shown] = [column, decode(inputs, column)];
    const value = shown === null ? "" : (column.offset ? brief(shown, 15) : inFull(Math.fround(shown))).replace(".", decimal);
    const field = labelled(parent, name, "input", { value, placeholder: "unknown" });
    return () => {
      const number = field.value.trim() ? numberIn(field.value, name, decimal) : null;
      return encode(gaps.includes(number) ? null : number, column);
    };
  },
  date(parent, column, inputs) {
    const field = labelled(parent, column.name, "input", { type: "datetime-local", step: 1 });
    field.valueAsNumber = 1000 * Math.round(decode(inputs, column) ?? NaN);
    field.onkeyup = () => announce(field); // a date that is typed in part gives no event of its own
    return () => {
      if (field.validity.badInput) throw new Mistake(`Fill in all of ${column.name}, or none of it.`);
      return encode(field.value ? field.valueAsNumber / 1000 : null, column);
    };
  },
  truth(parent, column, inputs) {
    const [values, shown] = [[null, 0, 1], decode(inputs, column)];
    const list = select(parent, column.name, ["(unknown)", "False", "True"], values.indexOf(shown));
    return () => encode(values[list.selectedIndex], column);
  },
  category(parent, { name, categories, hasOthers }, inputs) {
    const choices = [hasOthers ? "(unknown or another)" : "(unknown)", ...categories];
    const list = select(parent, name, choices, 1 + (inputs?.indexOf(1) ?? 0));
    return () => categories.map((_, i) => Number(i + 1 === list.selectedIndex));
  },
};

// One box for a long row whose numbers have no names, such as an image.
function addBox(parent, features, first) {
  const value = features.map((_, i) => inFull(first?.[i] ?? 0)).join(", ");
  const box = labelled(parent, `${features.length} numbers, separated by commas or spaces`, "textarea", { value, rows: 5 });
  return () => {
    const cells = cellsIn(box.value);
    if (cells.length !== features.length) throw new Mistake(`Give ${features.length} numbers; there are ${cells.length}.`);
    return cells.map((cell, i) => numberIn(cell, features[i]));
  };
}

function takeWholeRows(parent) {
  const fields = parent.querySelectorAll("input");
  parent.before(html(parent, "p", { className: "hint", textContent: `You can paste all ${fields.length} into any field.` }));
  parent.onpaste = (event) => {
    const cells = cellsIn(event.clipboardData.getData("text"));
    if (cells.length !== fields.length) return;
    event.preventDefault();
    fields.forEach((field, i) => (field.value = cells[i]));
    announce(parent);
  };
}

// Add the fields, filled with `first` if there is such a row. Returns a function that reads the row or throws a Mistake.
function addFields(parent, { columns, features }, first) {
  if (!columns.length) return addBox(parent, features, first);
  const isLong = columns.length > MANY_FIELDS;
  const readers = columns.map((column) => FIELDS[column.kind](parent, column, first?.slice(...column.inputs)));
  parent.classList.toggle("long", isLong);
  if (isLong && columns.every(({ kind }) => kind === "plain" || kind === "number")) takeWholeRows(parent);
  return () => readers.flatMap((read) => read());
}
