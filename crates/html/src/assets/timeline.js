// Live memory at the end of each step, stacked by finding. A short run is shown by event and site.

const PLOT = { width: 1100, height: 250, left: 64, right: 16, top: 18, bottom: 24 };

// About `count` round values from 0 to `top`. Sizes are round in powers of 1,024.
function ticks(top, count, base) {
  const rough = Math.max(top / count, 1);
  const unit = base ** Math.floor(Math.log(rough) / Math.log(base));
  const gap = unit * [1, 2, 5, 10, 20, 50, 100, 200, 500, 1024].find((factor) => factor * unit >= rough);
  return Array.from({ length: Math.floor(top / gap) + 1 }, (_, index) => index * gap);
}

// Where an event falls among the steps. One after the last completed step is drawn at the end.
function stepAt(points, event) {
  const index = points.findIndex((point) => point.event >= event);
  if (index <= 0) return points.at(index).step;
  const [before, after] = [points[index - 1], points[index]];
  return before.step + ((after.step - before.step) * (event - before.event)) / (after.event - before.event);
}

function timelineChart(process, chart, colourOf) {
  const { points } = process;
  const noun = process.is_by_site ? "event" : stepNoun(process.steps);
  // Alarms come first in the report and go on top, where their slope shows.
  let sites = 0;
  const bands = chart.bands.map(([whose, bytes]) => {
    if (whose == null) return { bytes, colour: colourOf(null), name: "everything else" };
    if (process.is_by_site) return { bytes, colour: `var(--cool${sites++})`, name: whose };
    return { bytes, colour: colourOf(whose), name: nameOf(process.findings[whose]) };
  });
  let totals = points.map(() => 0);
  for (const band of [...bands].reverse()) {
    band.floor = totals;
    band.roof = totals = totals.map((total, index) => total + band.bytes[index]);
  }

  const [first, last, highest] = [points[0].step, points.at(-1).step, Math.max(1, ...totals) * 1.04];
  const [right, bottom] = [PLOT.width - PLOT.right, PLOT.height - PLOT.bottom];
  const x = (step) => PLOT.left + ((step - first) / (last - first || 1)) * (right - PLOT.left);
  const y = (bytes) => bottom - (bytes / highest) * (bottom - PLOT.top);
  const edge = (levels) => levels.map((bytes, index) => `${x(points[index].step).toFixed(1)},${y(bytes).toFixed(1)}`);
  const upright = (at, attributes) => drawn("line", { x1: at, x2: at, y1: PLOT.top, y2: bottom, ...attributes });

  const cursor = upright(-10, { class: "cursor" });
  const readout = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const distance = (point) => Math.abs(x(point.step) - ((event.clientX - box.left) / box.width) * PLOT.width);
    const index = points.reduce((best, point, at) => (distance(point) < distance(points[best]) ? at : best), 0);
    const { step, millis } = points[index];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, x(step));
    return [
      element("b", {}, `${noun} ${grouped(step)}: ${size(totals[index])}`), dim(` after ${duration(millis)}`),
      bands.map((band) => element("div", {}, swatch(band.colour), `${size(band.bytes[index])} `, dim(band.name))),
    ];
  };
  const failures = process.out_of_memory.filter((failure) => failure.device === chart.device);
  const label = `Live memory on ${memoryName(chart.device)}, from ${size(totals[0])} to ${size(totals.at(-1))}`;
  const plot = drawn("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": label, ...tipped(readout) },
    ticks(highest, 5, 1024).map((bytes) => [
      drawn("line", { class: "grid", x1: PLOT.left, x2: right, y1: y(bytes), y2: y(bytes) }),
      drawn("text", { x: PLOT.left - 8, y: y(bytes) + 4, "text-anchor": "end" }, size(bytes)),
    ]),
    ticks(last, 10, 10).filter((step) => step >= first).map((step) => [
      upright(x(step), { class: "grid" }),
      drawn("text", { x: x(step), y: bottom + 17, "text-anchor": x(step) > right - 30 ? "end" : "middle" }, grouped(step)),
    ]),
    drawn("text", { x: 0, y: bottom + 17 }, noun),
    bands.map((band) => {
      const outline = [...edge(band.roof), ...edge(band.floor).reverse()].join(" ");
      return drawn("polygon", { points: outline, style: `fill: ${band.colour}`, "fill-opacity": 0.88 });
    }),
    failures.map((failure, index) => {
      const at = x(stepAt(points, failure.event));
      const anchor = at > PLOT.width / 2 ? "end" : "start";
      const name = index === 0 && drawn("text", { x: at, y: PLOT.top - 6, "text-anchor": anchor }, "out of memory");
      return drawn("g", { class: "oom" }, upright(at, {}), name);
    }),
    cursor);
  plot.addEventListener("pointerleave", () => ["x1", "x2"].forEach((end) => cursor.setAttribute(end, -10)));
  return [plot, legend(bands.map((band) => [band.colour, band.name]))];
}

function timelineSection(process, colourOf) {
  const body = element("div", { class: "card" });
  if (process.points.length < 2 || !process.charts.length) {
    return section("timeline", "Timeline", null, furnish(body, {}, [dim("The run was too short to chart.")]));
  }
  const isAlarming = (chart) => chart.bands.some(([index]) => process.findings[index]?.is_alarm);
  const charts = [...process.charts].sort((one, other) => isAlarming(other) - isAlarming(one));
  const show = (index) => body.replaceChildren(...timelineChart(process, charts[index], colourOf));
  const note = process.is_by_site && dim("Too few steps to chart, so this is by site, sampled over allocations and frees");
  return section("timeline", "Timeline", [note, chooser("Memory", charts.map((chart) => memoryName(chart.device)), show)], body);
}
