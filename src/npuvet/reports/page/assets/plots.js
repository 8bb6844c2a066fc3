// The plots of a soak or a bench over time, and those by step or by op. Each axis starts at zero.

const PLOT = { width: 520, height: 190, left: 58, right: 506, top: 10, bottom: 164 };
const COLOURS = 6;

// Round values from zero to the first that is not below `most`.
function ticksTo(most) {
  const rough = (most || 1) / 4;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((factor) => factor * decade >= rough) * decade;
  const count = Math.max(1, Math.ceil(most / step));
  return Array.from({ length: count + 1 }, (_, n) => Number((n * step).toPrecision(12)));
}

function timePlot({ title, lines, marks, counts }) {
  const { width, height, left, right, top, bottom } = PLOT;
  const every = lines.flatMap((line) => line.points);
  const greatest = (axis) => every.reduce((most, point) => Math.max(most, point[axis]), 0);
  const end = greatest(0) || 1;
  const clock = end > 7200 ? [3600, "h"] : end > 300 ? [60, "min"] : [1, "s"];
  const [per, unit] = counts ? [1, counts] : clock;
  const levels = ticksTo(greatest(1));
  const x = (seconds) => left + (seconds / end) * (right - left);
  const y = (value) => bottom - (value / levels.at(-1)) * (bottom - top);
  const written = (value) =>
    value && value < 0.001
      ? Number(value.toPrecision(2)).toExponential()
      : value.toLocaleString("en", { maximumSignificantDigits: 4 });

  const axes = levels.flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, written(value)),
  ]);
  for (const time of ticksTo(end / per).filter((each) => each * per <= end)) {
    const place = { x: x(time * per), y: height - 8, "text-anchor": "middle" };
    axes.push(svg("text", place, counts ? written(time) : `${written(time)} ${unit}`));
  }
  const style = (line) => `series-${line.colour % COLOURS}${line.form === "dashed" ? " dashed" : ""}`;
  const spot = (line, [at, value]) => {
    const title = svg("title", {}, `op ${at}: ${written(value)} ${line.name}`.trim());
    const across = Math.max(1, Math.min(12, (right - left) / (end + 1) - 1));
    const bar = { x: x(at) - across / 2, y: y(value), width: across, height: bottom - y(value) };
    const dot = { cx: x(at), cy: y(value), r: line.points.length > 100 ? 1.5 : 3 };
    const [tag, place] = line.form === "bars" ? ["rect", bar] : ["circle", dot];
    return svg(tag, { class: style(line), ...place }, title);
  };
  const traces = lines.flatMap((line) => {
    if (["dots", "bars"].includes(line.form)) return line.points.map((point) => spot(line, point));
    // A lone point is drawn twice, which makes it a dot.
    const points = [line.points[0], ...line.points].map(([at, value]) => `${x(at)},${y(value)}`);
    return svg("polyline", { class: style(line), points: points.join(" ") });
  });
  const crosses = marks.map((at) =>
    svg("line", { class: "mark", x1: x(at), x2: x(at), y1: bottom, y2: bottom + 7 }),
  );
  const keys = lines
    .filter((line) => line.name)
    .map((line) => html("span", {}, html("i", { class: style(line) }), line.name));
  if (marks.length) keys.push(html("span", {}, html("i", { class: "mark" }), "mismatch"));
  const label = `${title}: up to ${written(greatest(1))}, over ${written(end / per)} ${unit}`;
  return html(
    "figure",
    { class: "plot" },
    html("figcaption", {}, html("b", {}, title), keys),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, axes, crosses, traces),
  );
}

for (const place of document.querySelectorAll("[data-plots]")) {
  place.append(...data.plots[place.dataset.plots].map(timePlot));
}
