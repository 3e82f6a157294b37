// Line and scatter charts in SVG. Text is only ever set as text, never parsed as markup.
//
//   const update = chart(parent, {title: "loss", xLabel: "epoch", yLabel: "", integerX: true});
//   update([{name: "training", x: [1, 2], y: [0.9, 0.5]}, {name: "data", x: [1], y: [0.7], dots: true}]);
//
// With `rings: true` a series circles its points. A value that is null or not finite leaves a gap.
// The chart follows the width of its parent.

const html = (parent, tag, properties) => parent.appendChild(Object.assign(document.createElement(tag), properties));

const chart = (() => {
  const MARGIN = { top: 10, right: 20, bottom: 42, left: 60 };
  const COLOURS = 10; // frame.css defines .series-0 to .series-9
  const RING = "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0 -12 0";

  const colour = (one, i) => (one.rings ? "rings" : `series-${i % COLOURS}`);

  function shape(parent, tag, attributes, text = "") {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return parent.appendChild(element);
  }

  // Round ticks that cover the values, and the map from a value to its place between two pixels.
  function scale(values, from, to, pixelsPerTick, integer) {
    const finite = values.filter(Number.isFinite);
    let low = finite.reduce((a, b) => Math.min(a, b), finite[0] ?? 0);
    let high = finite.reduce((a, b) => Math.max(a, b), finite[0] ?? 1);
    if (high - low <= 1e-9 * Math.abs(high)) {
      const room = Math.abs(high) / 10 || 1;
      [low, high] = [low - room, high + room];
    }
    const rough = (high - low) / Math.max(2, Math.abs(to - from) / pixelsPerTick);
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max([1, 2, 5, 10].find((size) => size * power >= rough) * power, integer ? 1 : 0);
    const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
    return {
      ticks: Array.from({ length: last - first + 1 }, (_, i) => (first + i) * step),
      at: (value) => from + ((value / step - first) / (last - first)) * (to - from),
    };
  }

  function label(value) {
    const rounded = Number(value.toPrecision(10));
    const extreme = rounded !== 0 && (Math.abs(rounded) >= 1e6 || Math.abs(rounded) < 1e-3);
    return extreme ? rounded.toExponential() : String(rounded);
  }

  // A dot is a line of no length with round ends, so one path draws a whole series either way.
  function outline({ x, y, dots, rings }, across, up) {
    let [path, joined] = ["", false];
    x.forEach((_, i) => {
      const present = Number.isFinite(x[i]) && Number.isFinite(y[i]);
      if (present) {
        const point = `${across.at(x[i]).toFixed(1)} ${up.at(y[i]).toFixed(1)}`;
        path += joined ? `L${point}` : `M${point}${rings ? RING : "h0"}`;
      }
      joined = present && !dots && !rings;
    });
    return path;
  }

  function draw(svg, series, { xLabel = "", yLabel = "", integerX = false, integerY = false }) {
    const { width, height } = svg.getBoundingClientRect();
    const [left, right] = [MARGIN.left + (yLabel ? 8 : 0), width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    const across = scale(series.flatMap((one) => [...one.x]), left, right, 60, integerX);
    const up = scale(series.flatMap((one) => [...one.y]), bottom, top, 30, integerY);
    svg.replaceChildren();
    for (const tick of up.ticks) {
      const y = up.at(tick);
      shape(svg, "line", { class: "grid", x1: left, x2: right, y1: y, y2: y });
      shape(svg, "text", { x: left - 8, y: y + 4, "text-anchor": "end" }, label(tick));
    }
    for (const tick of across.ticks) {
      const x = across.at(tick);
      shape(svg, "line", { class: "grid", x1: x, x2: x, y1: top, y2: bottom });
      shape(svg, "text", { x, y: bottom + 18, "text-anchor": "middle" }, label(tick));
    }
    shape(svg, "text", { x: (left + right) / 2, y: height - 6, "text-anchor": "middle" }, xLabel);
    shape(svg, "text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, yLabel);
    series.forEach((one, i) => {
      const kind = one.dots || one.x.length === 1 ? "dots" : "line";
      shape(svg, "path", { class: `${kind} ${colour(one, i)}`, d: outline(one, across, up) });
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
      series.forEach((one, i) => html(legend, "li", { className: colour(one, i), textContent: one.name }));
      draw(svg, series, options);
    };
  };
})();
