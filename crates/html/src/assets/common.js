// What every section uses. Strings enter the page only as text nodes, through `element` and `drawn`.

const report = JSON.parse(document.getElementById("data").textContent);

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
const legend = (entries) =>
  element("div", { class: "legend" }, entries.map(([colour, name]) => element("span", { title: name }, swatch(colour), name)));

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

function place(site) {
  return site?.file ? withLine(baseName(site.file), site.line) : site?.function || "an unknown place";
}

const stepNoun = (steps) => (steps?.kind === "events" ? "event" : "step");

function nameOf(finding) {
  return finding.holder ?? [finding.what, place(finding.sites[0])].filter(Boolean).join(", ");
}

// One colour for each finding on the whole page: warm for alarms, cool for the rest.
function coloursOf(findings) {
  const used = new Map();
  const colours = findings.map((finding) => {
    const [family, count] = finding.is_alarm ? ["hot", 4] : ["cool", 6];
    const key = `${family} ${finding.device}`;
    const turn = used.get(key) ?? 0;
    used.set(key, turn + 1);
    return `var(--${family}${turn % count})`;
  });
  return (index) => colours[index] ?? "var(--rest)";
}

const tip = document.getElementById("tip");

// The attributes that give a node a tooltip, whose children `content` makes.
function tipped(content) {
  return {
    onpointermove(event) {
      event.stopPropagation();
      tip.replaceChildren(element("div", {}, content(event)));
      tip.hidden = false;
      const fit = (at, extent, room) => Math.max(4, at + 16 + extent > room ? at - 16 - extent : at + 16);
      tip.style.left = `${fit(event.clientX, tip.offsetWidth, innerWidth)}px`;
      tip.style.top = `${fit(event.clientY, tip.offsetHeight, innerHeight)}px`;
    },
    onpointerleave() {
      tip.hidden = true;
    },
  };
}
