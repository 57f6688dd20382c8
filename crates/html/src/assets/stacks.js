// Stacks, which the page has as nodes of a tree: each node is its caller's node and a frame.

// Innermost first.
function framesOf(process, nodes) {
  const frames = [];
  for (let node of nodes) for (; node; node = process.nodes[node][0]) frames.push(process.frames[process.nodes[node][1]]);
  return frames;
}

const isNative = (frame) => frame.module != null || !frame.file || /\.(c|cc|cpp|cxx|cu|cuh|h|hpp|rs)$/.test(frame.file);
const frameWords = (frame) =>
  [frame.function, frame.file && withLine(frame.file, frame.line), frame.module, frame.source].join("\n").toLowerCase();

// By node: whether it or a caller has the word.
function nodesWith(process, word) {
  process.frameWords ??= process.frames.map(frameWords);
  const frames = process.frameWords.map((words) => words.includes(word));
  const found = new Uint8Array(process.nodes.length);
  process.nodes.forEach(([caller, frame], node) => (found[node] = node && (found[caller] || frames[frame])));
  return found;
}

// The user's frames and those with one of `words` show. Each run of the others is folded into one line.
function stackList(process, nodes, words = []) {
  const frames = framesOf(process, nodes);
  const isFound = (frame) => words.some((word) => frameWords(frame).includes(word));
  const hasOwn = frames.some((frame) => frame.user);
  const innermostPython = frames.find((frame) => !isNative(frame));
  const shows = (frame) => frame.user || isFound(frame) || (!hasOwn && (!innermostPython || frame === innermostPython));
  const item = (frame) => element("li", { class: frame.user ? "user" : isFound(frame) ? "found" : null },
    frame.function, "  ", dim(frame.file ? withLine(frame.file, frame.line) : frame.module),
    shows(frame) && frame.source && code(frame.source));
  const runs = [];
  for (const frame of frames) {
    const kind = shows(frame) ? null : isNative(frame) ? "native frame" : "library frame";
    if (kind && runs.at(-1)?.kind === kind) runs.at(-1).frames.push(frame);
    else runs.push({ kind, frames: [frame] });
  }
  const folded = ({ kind, frames }) => element("li", {},
    element("details", {}, element("summary", {}, counted(frames.length, kind)), element("ol", {}, frames.map(item))));
  return frames.length && element("ol", { class: "stack" }, runs.map((run) => (run.kind ? folded(run) : item(run.frames[0]))));
}

// A line that opens to what `content` makes.
function folder(summary, content, attributes = {}) {
  const ontoggle = ({ currentTarget }) => currentTarget.childElementCount === 1 && furnish(currentTarget, {}, [content()]);
  return element("details", { ontoggle, ...attributes }, summary);
}
