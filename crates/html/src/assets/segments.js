// One moment's totals, and what was reserved from the driver then, with the parts of it that were live.

const [MAX_SEGMENTS, MAX_SPANS] = [512, 6000];

const liveIn = (segment) => sum(segment.spans, (span) => span.bytes);

// The tiles add up: reserved is live and free. Only a map tells which of the free bytes could be given back.
function tilesOf({ live, reserved, segments }) {
  const tile = (name, bytes, sign) => [
    sign && element("b", { class: "dim" }, sign),
    element("div", { "data-bytes": bytes, "data-name": name }, dim(name), element("b", {}, size(bytes))),
  ];
  if (reserved == null) return tile("Tensors, and the heap in findings", live);
  const cached = segments && sum(segments.filter((segment) => !segment.spans.length), (segment) => segment.bytes);
  const free = segments ? [tile("Cached", cached, "+"), tile("Not reusable", reserved - live - cached, "+")] : tile("Free", reserved - live, "+");
  return [tile("Reserved", reserved), tile("Live", live, "="), free];
}

function tilesSection({ memory }) {
  const [when, tiles] = [dim(), element("div", { class: "card tiles" })];
  const update = (moment) => {
    when.textContent = moment.name;
    refill(tiles, tilesOf(moment));
  };
  return { node: section("totals", [`Totals for ${memoryName(memory.device)} `, when], null, tiles), update };
}

// Neighbours of one band are drawn as one, and so is whatever is finer than `grain`.
function joinedSpans(segment, bandOf, grain) {
  const joined = [];
  for (const { offset, bytes, stack } of segment.spans) {
    const last = joined.at(-1);
    const isFine = last && offset + bytes - last.offset <= grain;
    if (isFine || (last?.band === bandOf(stack) && last.offset + last.bytes === offset)) last.bytes += bytes;
    else joined.push({ offset, bytes, band: bandOf(stack) });
  }
  return joined;
}

function segmentBar(segment, rowBytes, grain, bandOf) {
  const percent = (bytes) => `${(bytes / segment.bytes) * 100}%`;
  const words = `segment 0x${segment.address.toString(16)}: ${size(liveIn(segment))} live of ${size(segment.bytes)}`;
  const bands = new Map();
  segment.spans.forEach(({ stack, bytes }) => (entry(bands, bandOf(stack), () => ({ ...bandOf(stack), bytes: 0 })).bytes += bytes));
  const held = largestFirst(bands.values());
  const detail = () => [element("b", {}, words), held.map((it) => element("div", {}, swatch(it.colour), `${size(it.bytes)} `, dim(it.name)))];
  const spans = joinedSpans(segment, bandOf, grain).map(({ offset, bytes, band }) =>
    element("i", { style: `left: ${percent(offset)}; width: ${percent(bytes)}; background: ${band.colour}`, "data-band": band.name }));
  const onkeydown = ({ key, target }) => {
    const { previousSibling, nextSibling, parentNode } = target;
    const targets = { ArrowLeft: previousSibling, ArrowRight: nextSibling, Home: parentNode.firstChild, End: parentNode.lastChild };
    moveFocus(target, targets[key]);
    return !(key in targets);
  };
  return element("div", {
    class: spans.length ? "segment pinned" : "segment", style: `width: calc(${(segment.bytes / rowBytes) * 100}% - 4px)`,
    tabindex: -1, role: "img", "aria-label": [words, ...held.map((it) => `${size(it.bytes)} ${it.name}`)].join("; "),
    onkeydown, ...tipped(detail),
  }, spans);
}

function segmentMap({ segments, reserved }, bandOf) {
  const largest = new Set(largestFirst(segments).slice(0, MAX_SEGMENTS));
  const shown = segments.filter((segment) => largest.has(segment));
  const bytes = sum(shown, (segment) => segment.bytes);
  const rowBytes = Math.max(most(shown, (segment) => segment.bytes), bytes / Math.min(12, Math.sqrt(shown.length)));
  const bars = shown.map((segment) => segmentBar(segment, rowBytes, bytes / MAX_SPANS, bandOf));
  bars[0].tabIndex = 0;
  return [
    element("div", { class: "segments" }, bars),
    legend([
      ["linear-gradient(90deg, var(--cool0) 50%, var(--cool1) 50%)", "live, in the timeline's colours"],
      ["var(--pinned)", "not reusable: free, but in a segment that a live block pins"],
      ["var(--inset); outline: 1px solid var(--line)", "cached: a wholly free segment"],
    ]),
    bytes < reserved && dim(`The map has the largest segments, ${size(bytes)} of ${size(reserved)}.`),
  ];
}

function segmentsSection({ memory, bands }) {
  if (memory.device == null) return null;
  const [when, body] = [dim(), element("div", { class: "card" })];
  const update = (moment) => {
    when.textContent = moment.name;
    const without = moment.segments ? "Nothing was reserved." : "Where each block lay is not known for this moment.";
    refill(body, moment.segments?.length ? segmentMap(moment, bands.of) : dim(without));
  };
  return { node: section("segments", ["Segments ", when], null, body), update };
}
