// Line and scatter charts in SVG. Text is only ever set as text, never parsed as markup.
//
//   const update = chart(parent, {title: "loss", xLabel: "epoch", yLabel: "", integerX: true});
//   update([{name: "training", x: [1, 2], y: [0.9, 0.5]}, {name: "data", x: [1], y: [0.7], dots: true}]);
//
// With `rings: true` a series circles its points, and with `level: true` it is a dashed line.
// A value that is null or not finite leaves a gap.
// With the option `mayBeLog`, a peak that would flatten the rest brings a logarithmic axis.
// The chart follows the width of its parent.

const html = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));

// A number rounded, and with an exponent if that is shorter.
function compact(value, digits = 14) {
  const rounded = Number(value.toPrecision(digits));
  const [plain, short] = [String(rounded), rounded.toExponential()];
  return plain.length > 6 && short.length < plain.length ? short : plain;
}

const chart = (() => {
  const MARGIN = { top: 10, bottom: 42, gap: 8, yLabel: 20 };
  const DIGIT_PIXELS = 7.7; // in the widest usual font
  const PEAK = 20; // times the median
  const RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0";
  const COLOURS = ["#2f7ed8", "#e8820c", "#1a9e77", "#d6456b", "#8f6ad8", "#a5733f", "#25aec4", "#868e99", "#a3b018", "#e07ad0"];

  // Further colours are lighter and darker by turns, and the golden angle keeps their hues apart.
  const colour = (i) => COLOURS[i] ?? `oklch(${i % 2 ? 45 : 81}% 0.13 ${(i * 137.508) % 360})`;

  function paint(element, one, i) {
    if (one.rings || one.level) element.classList.add(one.rings ? "rings" : "level");
    else element.style.setProperty("--series", colour(i));
  }

  function shape(parent, tag, attributes, text = "") {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  // An axis with at most about `count` round ticks that cover the values. `share` is a value's place, from 0 to 1.
  function linearAxis(values, count, integer) {
    let low = values.reduce((a, b) => Math.min(a, b), values[0] ?? 0);
    let high = values.reduce((a, b) => Math.max(a, b), values[0] ?? 1);
    if (high - low <= 1e-11 * Math.abs(high)) {
      const room = Math.abs(high) / 10 || 1;
      [low, high] = [low - room, high + room];
    }
    const rough = (high - low) / Math.max(2, count);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max([1, 2, 5, 10].find((size) => size * power >= rough) * power, integer ? 1 : 0);
    const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
    return {
      ticks: Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step),
      share: (value) => (value / step - first) / (last - first),
    };
  }

  // Null, unless the values have a peak and none is negative. Zero lies at the foot.
  function logAxis(values, count) {
    const positive = Float64Array.from(values.filter((value) => value > 0)).sort();
    if (values.some((value) => value < 0) || !(positive.at(-1) > PEAK * positive[(positive.length - 1) >> 1])) return null;
    const powers = linearAxis([positive[0], positive.at(-1)].map(Math.log10), count, true);
    return { ticks: powers.ticks.map((power) => 10 ** power), share: (value) => Math.max(0, powers.share(Math.log10(value))) };
  }

  const labelPixels = ({ ticks }) => DIGIT_PIXELS * Math.max(...ticks.map((tick) => compact(tick).length));

  // A dot is a line of no length with round ends, so one path draws a whole series either way.
  function outline({ x, y, dots, rings }, across, up) {
    let [path, joined] = ["", false];
    x.forEach((_, i) => {
      const present = Number.isFinite(x[i]) && Number.isFinite(y[i]);
      if (present) {
        const point = `${across(x[i]).toFixed(1)} ${up(y[i]).toFixed(1)}`;
        path += joined ? `L${point}` : `M${point}${rings ? RING : "h0"}`;
      }
      joined = present && !dots && !rings;
    });
    return path;
  }

  function draw(svg, series, { xLabel = "", yLabel = "", integerX = false, integerY = false, mayBeLog = false }) {
    const { width, height } = svg.getBoundingClientRect();
    const [xs, ys] = ["x", "y"].map((key) => series.flatMap((one) => one[key]).filter(Number.isFinite));
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    const log = mayBeLog && logAxis(ys, (bottom - top) / 30);
    const yAxis = log || linearAxis(ys, (bottom - top) / 30, integerY);
    const yTitle = log ? "logarithmic scale" : yLabel;

    // The margins and the number of ticks follow the length of the labels.
    const xPixels = labelPixels(linearAxis(xs, width / 60, integerX));
    const left = Math.max(labelPixels(yAxis) + MARGIN.gap + (yTitle ? MARGIN.yLabel : 0), xPixels / 2);
    const right = width - xPixels / 2 - MARGIN.gap;
    const xAxis = linearAxis(xs, (right - left) / Math.max(60, 1.5 * xPixels), integerX);
    const across = (value) => left + xAxis.share(value) * (right - left);
    const up = (value) => bottom + yAxis.share(value) * (top - bottom);

    svg.replaceChildren();
    for (const tick of yAxis.ticks) {
      const y = up(tick);
      shape(svg, "line", { class: "grid", x1: left, x2: right, y1: y, y2: y });
      shape(svg, "text", { x: left - MARGIN.gap, y: y + 4, "text-anchor": "end" }, compact(tick));
    }
    const isCrowded = (right - left) / (xAxis.ticks.length - 1) < xPixels;
    xAxis.ticks.forEach((tick, i) => {
      const x = across(tick);
      shape(svg, "line", { class: "grid", x1: x, x2: x, y1: top, y2: bottom });
      if (!(isCrowded && i % 2)) shape(svg, "text", { x, y: bottom + 18, "text-anchor": "middle" }, compact(tick));
    });
    shape(svg, "text", { x: (left + right) / 2, y: height - 6, "text-anchor": "middle" }, xLabel);
    shape(svg, "text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, yTitle);
    series.forEach((one, i) => {
      const kind = one.dots || one.x.length === 1 ? "dots" : "line";
      const path = shape(svg, "path", { class: kind, d: outline(one, across, up) });
      paint(path, one, i);
      shape(path, "title", {}, one.name); // shown under the pointer
    });
  }

  return (parent, options) => {
    const figure = html(parent, "figure", { className: "chart" });
    html(figure, "figcaption", { textContent: options.title });
    const legend = html(figure, "ul", { className: "legend" });
    const svg = shape(figure, "svg", { role: "img", "aria-label": `Chart of ${options.title}` });
    let shown = [];
    new ResizeObserver(() => draw(svg, shown, options)).observe(figure);
    return (series) => {
      shown = series;
      legend.replaceChildren();
      series.forEach((one, i) => paint(html(legend, "li", { textContent: one.name }), one, i));
      draw(svg, series, options);
    };
  };
})();
