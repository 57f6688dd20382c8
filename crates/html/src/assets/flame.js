// One moment's memory by call stack, outermost frame at the top.

const FLAME_ROW = 23;
// The narrowest frame to draw, as a share of the graph's width. Narrower ones show once their caller is clicked.
const NARROWEST_FRAME = 0.002;

const FRAME_FILTERS = {
  "Your code": (frame) => frame.user,
  "With Python libraries": (frame) => frame.user || !isNative(frame),
  "Every frame": () => true,
};

// Chooses the filter with the fewest frames that still gives the graph some depth.
function firstFilter(process, moment) {
  const [own, python] = Object.values(FRAME_FILTERS).slice(0, 2).map((isShown) => sum([...moment.levels], ([stack, { bytes }]) =>
    (framesOf(process, process.stacks[stack].nodes).filter(isShown).length * bytes) / moment.live));
  return !python ? 2 : own < 1.2 && python > own ? 1 : 0;
}

// Returns a stack's frames, outermost first. Synthetic frames, such as "backward", are cached by name in `made`.
function flamePath(process, id, isShown, made) {
  const { nodes, site } = process.stacks[id];
  const { backward, file, line } = process.sites[site];
  const [native, python] = nodes.map((node) => framesOf(process, [node]).reverse().filter(isShown));
  const named = (name) => entry(made, name, () => ({ function: name }));
  const of = backward?.file ? ` of ${place(backward)}` : file && line && !python.length ? ` of ${place({ file, line })}` : "";
  const path = [...python, ...(backward ? [named(`backward${of}`), named(backward.operator ?? "an operator")] : []), ...native];
  return path.length ? path : [named(nodes.some(Boolean) ? "libraries alone" : place(process.sites[site]))];
}

function flameTree(moment, name, pathOf) {
  const branch = (frame, parent) => ({ frame, parent, bytes: 0, children: new Map() });
  const root = branch({ function: name }, null);
  for (const [stack, { bytes }] of [...moment.levels].filter(([, level]) => level.bytes)) {
    let node = root;
    root.bytes += bytes;
    for (const frame of pathOf(stack)) {
      node = entry(node.children, frame, () => branch(frame, node));
      node.bytes += bytes;
    }
  }
  return root;
}

const frameName = (frame) =>
  frame.user && frame.source ? `${place(frame)}  ${frame.source}` : [frame.function, frame.file && place(frame)].filter(Boolean).join("  ");

function drawFlame(graph, focus, isAlarm, zoom) {
  const rows = [];
  const move = (node, row, key) => {
    const beside = (by) => rows[row][rows[row].indexOf(node) + by];
    const targets = { ArrowLeft: beside(-1), ArrowRight: beside(1), ArrowUp: node.parent, ArrowDown: rows[row + 1]?.find((it) => it.parent === node) };
    if (key in targets) moveFocus(node.box, targets[key]?.box);
    else if (key === "Escape" && focus.parent) zoom(focus.parent);
    else return true;
    return false;
  };
  const box = (node, row, left, width) => {
    const { frame, bytes } = node;
    const detail = () => [
      element("b", {}, size(bytes)), " ", code(frame.function),
      element("div", { class: "dim" }, frame.file ? withLine(frame.file, frame.line) : frame.module),
      frame.source && element("code", { class: "source" }, frame.source),
    ];
    // The size comes first, so that a narrow frame loses the end of its name instead.
    node.box = element("button", {
      class: [isAlarm(frame) ? "alarm" : frame.user && "user", row < depth && "caller"].filter(Boolean).join(" "),
      style: `top: ${row * FLAME_ROW}px; left: ${left * 100}%; width: ${width * 100}%`,
      tabindex: node === focus ? 0 : -1, "aria-label": `${size(bytes)} ${frameName(frame)}`, "data-bytes": bytes,
      onclick: () => zoom(node), onkeydown: ({ key }) => move(node, row, key), ...tipped(detail),
    }, element("span", {}, element("b", {}, size(bytes)), ` ${frameName(frame)}`));
    (rows[row] ??= []).push(node);
  };
  const subtree = (node, row, left) => {
    box(node, row, left, node.bytes / focus.bytes);
    for (const child of largestFirst(node.children.values())) {
      if (child.bytes / focus.bytes >= NARROWEST_FRAME) subtree(child, row + 1, left);
      left += child.bytes / focus.bytes;
    }
  };
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  const depth = callers.length;
  callers.forEach((node, row) => box(node, row, 0, 1));
  subtree(focus, depth, 0);
  refill(graph, rows.flat().map((node) => node.box)).style.height = `${rows.length * FLAME_ROW}px`;
}

function flameSection({ process, memory }, opening) {
  const key = (at) => `${at.line} ${at.file}`;
  const alarms = process.findings.filter((finding) => finding.is_alarm && finding.device === memory.device);
  const lines = new Set(alarms.flatMap((finding) => finding.sites.filter((site) => site.file).map(key)));
  const [graph, when, made] = [element("div", { class: "flame" }), dim(), new Map()];
  let [moment, pathOf, focus] = [opening, null, null];
  const rootOf = (node) => (node.parent ? rootOf(node.parent) : node);
  const draw = (node) => {
    focus = node;
    back.hidden = all.hidden = !node.parent;
    hideTip();
    if (node.bytes) drawFlame(graph, node, (frame) => lines.has(key(frame)), zoom);
    else refill(graph, dim("Nothing was live.")).style.height = "";
  };
  const zoom = (node) => (draw(node), node.box.focus({ preventScroll: true }));
  const [back, all] = [button("Back", () => zoom(focus.parent)), button("Show all", () => zoom(rootOf(focus)))];
  // Redraws for a new moment, and stays zoomed on the same frames if that moment has them.
  const rebuild = () => {
    const root = flameTree(moment, memory.device == null ? "host tensors, and the heap in findings" : `everything live on ${memoryName(memory.device)}`, pathOf);
    const frames = [];
    for (let node = focus; node?.parent; node = node.parent) frames.unshift(node.frame);
    draw(frames.reduce((node, frame) => node.children.get(frame) ?? node, root));
  };
  const filter = (index) => {
    const paths = new Map();
    pathOf = (stack) => entry(paths, stack, () => flamePath(process, stack, Object.values(FRAME_FILTERS)[index], made));
    if (focus) rebuild();
  };
  const frames = chooser("Frames", Object.keys(FRAME_FILTERS), filter, firstFilter(process, opening));
  const colours = legend([
    ["var(--flame-alarm)", "a line with an alarm"], ["var(--flame-user)", "your code"], ["var(--flame-other)", "libraries"],
  ]);
  const node = section("flame", ["Flame graph ", when], [back, all, frames], element("div", { class: "card" }, graph, colours));
  const update = (chosen) => {
    moment = chosen;
    when.textContent = moment.name;
    rebuild();
  };
  return { node, update };
}
