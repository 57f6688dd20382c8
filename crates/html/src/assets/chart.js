// A stacked chart of bytes over time. A click or an arrow key chooses a point, and a drag zooms.
//
// It is drawn at the size that it has on the screen, so its text never shrinks.

const PLOT = { height: 280, left: 72, right: 14, top: 36, bottom: 24, strip: 20, tail: 20 };
const [LEAST_DRAG, LEAST_POINTS, LETTER_WIDTH] = [5, 4, 6.4];
// A line that is this many times higher than the bands would flatten them, so only the legend has it.
const HIGHEST_LINE = 3;
const CHART_KEYS = "Click or use the arrow keys to choose a moment. Drag, or press + and −, to zoom. H goes to the highest point.";

// About `count` round values from `low` to `high`. Sizes are round in powers of 1,024.
function ticks(low, high, count, base) {
  const rough = Math.max((high - low) / count, 1);
  const unit = base ** Math.floor(Math.log(rough) / Math.log(base));
  const gap = unit * [1, 2, 5, 10, 20, 50, 100, 200, 500, 1024].find((factor) => factor * unit >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, index) => (first + index) * gap);
}

// `spec` has:
//   title, axis        names for the chart and for its time
//   xs                 each point's time, ascending
//   rows               a map from each band to its bytes at each point
//   when(index)        a point's moment in words
//   choose(index)      called when the user chooses a point
// and may have:
//   isStepped          a level lasts until the next point
//   reserved           bytes at each point, for a line above the bands
//   device             `total_bytes` and `other_bytes`
//   marks              {x, name, tone, bytes, asked}, where `asked` is drawn on top of `bytes`
//   strips, dividers   {from, to, name} and {x, name}
//   view               the first and the last point to show at first
class Chart {
  constructor(spec) {
    Object.assign(this, { marks: [], strips: [], dividers: [], lines: {} }, spec);
    // What changes least goes underneath, so that slopes and spikes show against a level floor.
    const steadiness = (bytes) => bytes.reduce((low, value) => Math.min(low, value), Infinity) / most(bytes);
    const bands = [...spec.rows].filter(([, bytes]) => most(bytes) > 0);
    const mean = (bytes) => sum(bytes) / most(bytes) / bytes.length;
    this.bands = bands.map(([band, bytes]) => ({ ...band, bytes, steadiness: steadiness(bytes) + mean(bytes) }))
      .sort((one, other) => other.steadiness - one.steadiness);
    this.totals = new Float64Array(this.xs.length);
    for (const band of this.bands) {
      band.floor = this.totals;
      band.roof = this.totals = band.floor.map((bytes, index) => bytes + band.bytes[index]);
    }
    this.last = this.xs.length - 1;
    this.view ??= [0, this.last];
    this.chosen = null;

    this.plot = drawn("svg", {
      tabindex: 0, role: "slider", "aria-label": this.title, "aria-description": CHART_KEYS,
      "aria-valuemin": 0, "aria-valuemax": this.last, height: PLOT.height,
      onkeydown: (event) => this.press(event),
      onpointerdown: (event) => this.beginDrag(event),
      onpointermove: (event) => this.movePointer(event),
      onpointerup: (event) => this.endDrag(event),
      onpointercancel: () => this.cancelDrag(),
      onpointerleave: () => (hideTip(), this.hover?.setAttribute("visibility", "hidden")),
    });
    this.key = element("div", { class: "legend" });
    this.status = element("span", { class: "dim" });
    this.reset = button("Zoom out", () => (this.zoom(0, this.last), this.plot.focus()));
    this.node = element("div", { class: "card chart", id: spec.id },
      element("h3", {}, this.title, this.status, this.reset), this.plot, this.key);
    new ResizeObserver(() => this.plot.clientWidth !== this.width && this.draw()).observe(this.node);
    this.show(null);
  }

  x(time) {
    const [first, last] = this.view.map((index) => this.xs[index]);
    // The last level of a stepped chart needs some width to show in.
    return PLOT.left + ((time - first) / (last - first || 1)) * (this.width - PLOT.left - PLOT.right - (this.isStepped ? PLOT.tail : 0));
  }

  y(bytes) {
    return this.floor - (Math.min(bytes, this.highest) / this.highest) * (this.floor - PLOT.top);
  }

  // Keeps the highest point in each column of pixels, so that a peak shows at any zoom.
  visiblePoints() {
    const points = [];
    for (let index = this.view[0], column; index <= this.view[1]; index++) {
      const own = Math.round(this.x(this.xs[index]));
      if (own !== column) points.push(index);
      else if (this.totals[index] > this.totals[points.at(-1)]) points[points.length - 1] = index;
      column = own;
    }
    return points;
  }

  edge(bytes) {
    const corners = [];
    this.points.forEach((index, at) => {
      const x = this.x(this.xs[index]).toFixed(1);
      if (this.isStepped && at > 0) corners.push(`${x},${this.y(bytes[this.points[at - 1]]).toFixed(1)}`);
      corners.push(`${x},${this.y(bytes[index]).toFixed(1)}`);
    });
    return [...corners, `${this.width - PLOT.right},${this.y(bytes[this.points.at(-1)]).toFixed(1)}`];
  }

  upright(x, attributes) {
    return drawn("line", { x1: x, x2: x, y1: PLOT.top, y2: this.floor, ...attributes });
  }

  // Text that stays within the chart, however near its edge `x` is.
  label(x, y, text, attributes = {}) {
    const half = (text.length * LETTER_WIDTH) / 2 + 4;
    return drawn("text", { x: clamp(x, PLOT.left / 2 + half, this.width - half), y, "text-anchor": "middle", ...attributes }, text);
  }

  draw() {
    this.width = this.plot.clientWidth;
    if (!this.width) return;
    const [first, last] = this.view.map((index) => this.xs[index]);
    const isInView = ({ x }) => first <= x && x <= last;
    const marks = this.marks.filter(isInView);
    this.points = this.visiblePoints();
    this.floor = PLOT.height - PLOT.bottom - (this.strips.length ? PLOT.strip : 0);
    const charted = Math.max(1, most(this.points, (index) => this.totals[index]));
    const drawable = (bytes) => (bytes <= charted * HIGHEST_LINE ? bytes : 0);
    this.lines = { reserved: drawable(most(this.points, (index) => this.reserved?.[index] ?? 0)), device: drawable(this.device?.total_bytes) };
    const asked = Math.min(most(marks, (mark) => mark.bytes + mark.asked || 0), charted * 1.5);
    this.highest = Math.max(charted, asked, this.lines.reserved, this.lines.device ?? 0) * 1.05;

    this.hover = this.upright(0, { class: "hover", visibility: "hidden" });
    this.cursor = this.upright(0, { class: "cursor" });
    this.brush = drawn("rect", { class: "brush", y: PLOT.top, height: this.floor - PLOT.top, width: 0 });
    const area = (band) => [...this.edge(band.roof), ...this.edge(band.floor).reverse()].join(" ");
    refill(this.plot,
      this.axes(first, last),
      this.bands.map((band) => drawn("polygon", { points: area(band), style: `fill: ${band.colour}`, "data-band": band.name })),
      this.lines.reserved && drawn("polyline", { class: "reserved", points: this.edge(this.reserved).join(" ") }),
      this.lines.device && this.ceiling(),
      this.phaseStrip(first, last), this.stepLines(this.dividers.filter(isInView)),
      marks.map((mark) => this.mark(mark, this.marks.indexOf(mark) % 2)),
      this.hover, this.cursor, this.brush);
    this.reset.hidden = this.view[0] === 0 && this.view[1] === this.last;
    this.placeCursor();
    this.drawLegend();
  }

  axes(first, last) {
    const [right, baseline] = [this.width - PLOT.right, PLOT.height - 7];
    const room = (this.width - PLOT.left) / (grouped(Math.round(last)).length * LETTER_WIDTH + 60);
    return [
      ticks(0, this.highest, 5, 1024).map((bytes) => [
        drawn("line", { class: "grid", x1: PLOT.left, x2: right, y1: this.y(bytes), y2: this.y(bytes) }),
        drawn("text", { x: PLOT.left - 8, y: this.y(bytes) + 4, "text-anchor": "end" }, size(bytes)),
      ]),
      ticks(first, last, room, 10).map((time) => this.label(this.x(time), baseline, grouped(time))),
      drawn("text", { x: 0, y: baseline }, this.axis),
    ];
  }

  ceiling() {
    const { total_bytes: total, other_bytes: other } = this.device;
    const [y, right] = [this.y(total), this.width - PLOT.right];
    const taken = other > 0 && other < total ? `, of which the context and other processes have ${size(other)}` : "";
    return drawn("g", { class: "ceiling" },
      taken && drawn("rect", { x: PLOT.left, y, width: right - PLOT.left, height: this.y(total - other) - y }),
      drawn("line", { x1: PLOT.left, x2: right, y1: y, y2: y }),
      drawn("text", { x: PLOT.left + 4, y: y - 4 }, `the device has ${size(total)}${taken}`));
  }

  phaseStrip(first, last) {
    return this.strips.filter(({ from, to }) => to > first && from < last).map(({ from, to, name }) => {
      const [left, right] = [this.x(Math.max(from, first)), this.x(Math.min(to, last))];
      const fits = right - left > name.length * LETTER_WIDTH + 4;
      return drawn("g", { class: `phase ${name}` },
        drawn("rect", { x: left, y: this.floor + 3, width: Math.max(0.5, right - left - 1), height: PLOT.strip - 4, rx: 2 }),
        fits && drawn("text", { x: (left + right) / 2, y: this.floor + 15, "text-anchor": "middle" }, name));
    });
  }

  stepLines(dividers) {
    const room = (this.width - PLOT.left) / dividers.length;
    const isClear = (index) => !(index + 1 in dividers) || this.x(dividers[index + 1].x) - this.x(dividers[index].x) > 140;
    return room > 12 && dividers.map(({ x, name }, index) => [
      this.upright(this.x(x), { class: "divider" }),
      room > 140 && isClear(index) && this.label(this.x(x), this.floor - 6, name, { class: "divider" }),
    ]);
  }

  mark({ x: time, name, tone, bytes, asked }, row) {
    const x = this.x(time);
    return drawn("g", { class: `mark ${tone}` },
      this.upright(x, { y1: name ? 16 + row * 13 : PLOT.top }), name && this.label(x, 12 + row * 13, name),
      asked && drawn("rect", { x: x - 4, width: 8, y: this.y(bytes + asked), height: this.y(bytes) - this.y(bytes + asked) }),
      bytes != null && drawn("circle", { cx: x, cy: this.y(bytes), r: 3.5 }));
  }

  placeCursor() {
    const isShown = this.chosen != null && this.view[0] <= this.chosen && this.chosen <= this.view[1];
    const x = isShown ? this.x(this.xs[this.chosen]) : 0;
    if (this.cursor) furnish(this.cursor, { x1: x, x2: x, visibility: isShown ? "visible" : "hidden" }, []);
  }

  // Puts the cursor on a point, or with `null` on none. The legend then gives each band's bytes there.
  show(index, when = index != null && this.when(index)) {
    this.chosen = index;
    const [from, to] = this.view;
    if (index != null && (index < from || index > to)) this.zoom(index - ((to - from) >> 1), index - ((to - from) >> 1) + to - from);
    const words = index == null ? "" : `${size(this.totals[index])} ${when}`;
    this.status.textContent = words;
    furnish(this.plot, { "aria-valuenow": index ?? this.view[0], "aria-valuetext": words || "no moment chosen" }, []);
    this.placeCursor();
    this.drawLegend();
  }

  drawLegend() {
    const [index, total] = [this.chosen, this.device?.total_bytes];
    const line = (...children) => element("span", {}, element("i", { class: "swatch line" }), children);
    const figure = (bytes) => index != null && element("b", { "data-bytes": bytes[index] }, `${size(bytes[index])} `);
    const isInView = ({ bytes }) => bytes[index] > 0 || bytes.slice(this.view[0], this.view[1] + 1).some(Boolean);
    refill(this.key,
      this.bands.filter(isInView).reverse().map((band) => element("span", { class: "band" }, swatch(band.colour), figure(band.bytes), element("span", {}, band.name))),
      this.reserved && (this.lines.reserved || index != null) &&
        line(figure(this.reserved), this.lines.reserved ? "reserved" : "reserved, above the chart"),
      total && !this.lines.device && line(element("b", {}, `${size(total)} `), "the device's size, above the chart"));
  }

  zoom(from, to) {
    const span = clamp(to - from, Math.min(LEAST_POINTS, this.last), this.last);
    from = clamp(from, 0, this.last - span);
    this.view = [from, from + span];
    this.draw();
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const [from, to] = this.view;
    const [at, stride] = [this.chosen ?? from, Math.ceil((to - from) / 20)];
    const [near, half] = [this.chosen == null ? 0 : event.shiftKey ? stride : 1, (to - from) >> 1];
    const highest = () => from + this.totals.subarray(from, to + 1).indexOf(most(this.totals.subarray(from, to + 1)));
    const target = {
      ArrowLeft: () => at - near, ArrowRight: () => at + near, ArrowDown: () => at - near, ArrowUp: () => at + near,
      PageDown: () => at - stride, PageUp: () => at + stride, Home: () => from, End: () => to, h: highest, H: highest,
    }[event.key];
    const around = (span) => [at - (span >> 1), at - (span >> 1) + span];
    const view = { "+": around(half), "=": around(half), "-": around(2 * (to - from)), Escape: [0, this.last] }[event.key];
    if (target) this.choose(clamp(target(), 0, this.last));
    if (view) this.zoom(...view);
    if (target || view) event.preventDefault();
  }

  pointerX(event) {
    return clamp(event.clientX - this.plot.getBoundingClientRect().left, PLOT.left, this.width - PLOT.right);
  }

  pointAt(x) {
    const xs = this.points.map((index) => this.x(this.xs[index]));
    const before = Math.max(0, lastAtMost(xs, x + 0.5));
    return this.points[!this.isStepped && xs[before + 1] - x < x - xs[before] ? before + 1 : before];
  }

  beginDrag(event) {
    if (event.button !== 0) return;
    this.dragFrom = this.pointerX(event);
    this.plot.setPointerCapture(event.pointerId);
  }

  movePointer(event) {
    const x = this.pointerX(event);
    const index = this.pointAt(x);
    if (this.dragFrom != null) furnish(this.brush, { x: Math.min(x, this.dragFrom), width: Math.abs(x - this.dragFrom) }, []);
    furnish(this.hover, { x1: this.x(this.xs[index]), x2: this.x(this.xs[index]), visibility: "visible" }, []);
    const bands = this.bands.filter((band) => band.bytes[index]).reverse();
    showTip([
      element("b", {}, `${size(this.totals[index])} ${this.when(index)}`),
      bands.map((band) => element("div", {}, swatch(band.colour), `${size(band.bytes[index])} `, dim(band.name))),
    ], event.clientX, event.clientY);
  }

  cancelDrag() {
    this.dragFrom = null;
    this.brush.setAttribute("width", 0);
  }

  endDrag(event) {
    const [from, to] = [this.dragFrom, this.pointerX(event)];
    this.cancelDrag();
    if (from == null) return;
    if (Math.abs(to - from) < LEAST_DRAG) this.choose(this.pointAt(to));
    else this.zoom(this.pointAt(Math.min(from, to)), this.pointAt(Math.max(from, to)));
  }
}
