// What every section uses. Strings enter the page only as text nodes, through `element` and `drawn`.

const { about, processes } = JSON.parse(document.getElementById("data").textContent);

function furnish(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

const element = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);
const drawn = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const dim = (...children) => element("span", { class: "dim" }, children);
const swatch = (colour) => element("i", { class: "swatch", style: `background: ${colour}` });
const code = (text) => element("code", {}, text);
// Advice puts code between backticks.
const withCode = (text) => text && text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", { class: "source" }, part) : part));
const button = (name, onclick, attributes = {}) => element("button", { class: "plain", onclick, ...attributes }, name);
const legend = (entries) =>
  element("div", { class: "legend" }, entries.map(([colour, name]) => element("span", {}, swatch(colour), name)));

function refill(node, ...children) {
  node.replaceChildren();
  return furnish(node, {}, children);
}

const sum = (items, of = (item) => item) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of = (item) => item) => items.reduce((highest, item) => Math.max(highest, of(item)), 0);
const largestFirst = (items) => [...items].sort((one, other) => other.bytes - one.bytes);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// The map's value for a key, which `make` gives the first time.
function entry(map, key, make) {
  if (!map.has(key)) map.set(key, make());
  return map.get(key);
}

// The last index of an ascending list whose value is at most `value`, or -1.
function lastAtMost(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function section(id, title, controls, ...children) {
  return element("section", { id }, element("div", { class: "heading" }, element("h2", {}, title), controls), children);
}

function fields(pairs) {
  const known = pairs.filter(([, value]) => value && value.length !== 0);
  return element("dl", {}, known.map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
}

// Calls `show` with the chosen index, at once and at each change.
function chooser(label, names, show, first = 0) {
  show(first);
  const options = names.map((name, index) => element("option", { selected: index === first ? "" : null }, name));
  const onchange = (event) => show(event.target.selectedIndex);
  return names.length > 1 ? element("select", { "aria-label": label, onchange }, options) : dim(names[0]);
}

function size(bytes) {
  if (bytes < 1024) return `${Math.round(bytes)} B`;
  let unit = 0;
  for (bytes /= 1024; bytes >= 1023.5; bytes /= 1024) unit++;
  const digits = (bytes < 99.95) + (bytes < 9.995);
  // Ties go to the even digit, as in the text report.
  const isTieUp = (bytes * 10 ** digits) % 2 === 0.5;
  return `${(isTieUp ? bytes - 1e-9 : bytes).toFixed(digits)} ${"KMGTPE"[unit]}iB`;
}

function duration(millis) {
  const units = [[864e5 * 2, 864e5, "days"], [72e5, 36e5, "hours"], [12e4, 6e4, "min"], [1e3, 1e3, "s"]];
  const unit = units.find(([least]) => millis >= least);
  return unit ? `${(millis / unit[1]).toFixed(1)} ${unit[2]}` : `${millis} ms`;
}

const grouped = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
const memoryName = (device) => (device == null ? "the host" : `cuda:${device}`);
// A snapshot may be from Windows. Elsewhere a backslash is part of the name, or of an escape that is shown.
const baseName = (path) => path.split(/^([A-Za-z]:|\\)\\/.test(path) ? /[\\/]/ : "/").pop();
const withLine = (file, line) => (line ? `${file}:${line}` : file);

// Backward's threads have no Python frames, so its blocks may have no line but an operator.
function place(site) {
  if (site?.file) return withLine(baseName(site.file), site.line);
  if (site?.backward) return site.backward.operator ? `backward (${site.backward.operator})` : "backward";
  return site?.function || "no recorded stack";
}

function siteLine(site, note) {
  const where = element("code", { class: "place", title: site.file }, place(site));
  const source = site.source && element("code", { class: "source" }, site.source);
  const backward = site.backward && site.file && dim(` in ${site.backward.operator ?? "backward"}`);
  return element("div", {}, where, " ", source, backward, note && dim(" ", note));
}

const stepNoun = (steps) => (steps?.kind === "events" ? "event" : "step");

// "optimizer state in optimizer.state[*]"
function nameOf(finding) {
  const { holder, what } = finding;
  if (!holder) return what;
  return what && what !== holder && !finding.is_described_by_holder ? `${what} in ${holder}` : holder;
}

const tip = document.getElementById("tip");

function showTip(content, x, y) {
  refill(tip, content).hidden = false;
  const fit = (at, extent, room) => Math.max(4, at + 16 + extent > room ? at - 16 - extent : at + 16);
  tip.style.left = `${fit(x, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${fit(y, tip.offsetHeight, innerHeight)}px`;
}

function hideTip() {
  tip.hidden = true;
}

// The attributes that give a node a tooltip, under the pointer or the keyboard's focus. `content` makes its children.
function tipped(content) {
  return {
    onpointermove(event) {
      event.stopPropagation();
      showTip(content(), event.clientX, event.clientY);
    },
    onfocus({ target }) {
      const box = target.getBoundingClientRect();
      if (target.matches(":focus-visible")) showTip(content(), box.left, box.bottom - 10);
    },
    onpointerleave: hideTip,
    onblur: hideTip,
  };
}

// A chart is one stop for the Tab key, and arrow keys move the focus within it.
function moveFocus(from, to) {
  if (!to) return;
  [from.tabIndex, to.tabIndex] = [-1, 0];
  to.focus();
}
