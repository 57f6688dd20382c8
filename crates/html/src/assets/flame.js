// Memory by call stack, outermost frame at the top.

const FLAME_ROW = 23;
// As a share of the graph's width. Narrower frames show once their caller is clicked.
const NARROWEST_FRAME = 0.002;

const FRAME_FILTERS = {
  "Your code": (frame) => frame.user,
  "With Python libraries": (frame) => frame.user || (frame.module == null && frame.file != null),
  "Every frame": () => true,
};

// The fewest frames that give the graph some depth.
function firstFilter(flame) {
  const [own, python] = Object.values(FRAME_FILTERS).map((isShown) => {
    const depth = (stack) => stack.filter((id) => isShown(report.frames[id])).length;
    return flame.stacks.reduce((mean, [bytes, stack]) => mean + (depth(stack) * bytes) / flame.bytes, 0);
  });
  return python === 0 ? 2 : own < 1.2 && python > own ? 1 : 0;
}

function flameTree(flame, isShown) {
  const branch = (frame, parent) => ({ frame, parent, bytes: 0, children: new Map() });
  const root = branch({ function: `everything live on ${memoryName(flame.device)}` }, null);
  const add = (bytes, frames) => {
    let node = root;
    root.bytes += bytes;
    for (const frame of frames) {
      if (!node.children.has(frame)) node.children.set(frame, branch(frame, node));
      node = node.children.get(frame);
      node.bytes += bytes;
    }
  };
  const [unknown, folded] = [[{ function: "no stack" }], [{ function: "libraries alone" }]];
  for (const [bytes, stack] of flame.stacks) {
    const frames = stack.map((id) => report.frames[id]).reverse();
    const shown = frames.filter(isShown);
    add(bytes, shown.length ? shown : frames.length ? folded : unknown);
  }
  if (flame.bytes > root.bytes) add(flame.bytes - root.bytes, [{ function: "smaller stacks" }]);
  return root;
}

function drawFlame(graph, focus, isAlarm) {
  const boxes = [];
  let rows = 0;
  const box = (node, row, left, width) => {
    const { frame, bytes } = node;
    const where = frame.file ? withLine(frame.file, frame.line) : frame.module;
    const detail = () => [
      element("b", {}, size(bytes)), " ", element("code", {}, frame.function),
      element("div", { class: "dim" }, where), frame.source && element("code", { class: "source" }, frame.source),
    ];
    const name = frame.user && frame.source ? `${place(frame)}  ${frame.source}` : [frame.function, frame.file && place(frame)].filter(Boolean).join("  ");
    boxes.push(element("button", {
      class: isAlarm(frame) ? "alarm" : frame.user ? "user" : null,
      style: `top: ${row * FLAME_ROW}px; left: ${left * 100}%; width: ${width * 100}%`,
      "aria-label": `${name}, ${size(bytes)}`,
      onclick: () => drawFlame(graph, node, isAlarm),
      ...tipped(detail),
    }, width > 0.025 && `${name} · ${size(bytes)}`));
    rows = Math.max(rows, row + 1);
  };
  const subtree = (node, row, left) => {
    box(node, row, left, node.bytes / focus.bytes);
    for (const child of [...node.children.values()].sort((one, other) => other.bytes - one.bytes)) {
      if (child.bytes / focus.bytes >= NARROWEST_FRAME) subtree(child, row + 1, left);
      left += child.bytes / focus.bytes;
    }
  };
  const callers = [];
  for (let node = focus.parent; node; node = node.parent) callers.unshift(node);
  callers.forEach((node, row) => box(node, row, 0, 1));
  subtree(focus, callers.length, 0);
  graph.replaceChildren();
  furnish(graph, { style: `height: ${rows * FLAME_ROW}px` }, boxes);
}

function flameSection(process) {
  if (!process.flames.length) return null;
  const key = (at) => `${at.line} ${at.file}`;
  const alarms = process.findings.filter((finding) => finding.is_alarm);
  const lines = new Set(alarms.flatMap((finding) => finding.sites.filter((site) => site.file).map(key)));
  const graph = element("div", { class: "flame" });
  const chosen = { flame: 0, frames: 0 };
  const choose = (what) => (index) => {
    chosen[what] = index;
    const tree = flameTree(process.flames[chosen.flame], Object.values(FRAME_FILTERS)[chosen.frames]);
    drawFlame(graph, tree, (frame) => lines.has(key(frame)));
  };
  const names = process.flames.map((flame) => `${memoryName(flame.device)} at the ${flame.is_peak ? "peak" : "end"}`);
  const controls = [
    chooser("Frames", Object.keys(FRAME_FILTERS), choose("frames"), firstFilter(process.flames[0])),
    chooser("Moment", names, choose("flame")),
  ];
  const colours = legend([
    ["var(--flame-alarm)", "a line with an alarm"], ["var(--flame-user)", "your code"], ["var(--flame-other)", "libraries"],
  ]);
  return section("flame", "Flame graph", controls, element("div", { class: "card" }, graph, colours));
}
