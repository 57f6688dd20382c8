// What filled a device at its peak or when it ran out, and what to change.

const BUDGET_ROWS = 5;

// Rows of a size, a bar and a name. The bars have no colour, since colours stand for the timeline's bands.
function bars(rows, whole, attributes = {}) {
  const row = ({ bytes, name }) => element("div", { class: "bar-row", "data-bytes": bytes },
    element("span", { class: "number" }, size(bytes)),
    element("span", { class: "bar" }, element("i", { style: `width: ${Math.min(100, (bytes / whole) * 100)}%` })),
    element("span", {}, name));
  return element("div", { class: "bars", ...attributes }, rows.map(row));
}

function firstAndFolded(items, show, count = BUDGET_ROWS) {
  const rest = items.slice(count);
  const more = rest.length && folder(element("summary", { class: "dim" }, `${rest.length} more`), () => show(rest));
  return [show(items.slice(0, count)), more];
}

function tensorWords(tensor) {
  const made = [tensor.operator && `made by ${tensor.operator}`, tensor.module && `in ${tensor.module}`];
  const words = [made.filter(Boolean).join(" "), tensor.holder && `held by ${tensor.holder}`].filter(Boolean).join(", ");
  return [tensor.description && code(tensor.description), words && dim(" ", words)];
}

function budgetParts({ roles, modules, largest }) {
  const whole = sum(roles, ([, bytes]) => bytes);
  const part = (title, ...children) => element("div", {}, element("h4", {}, title), children);
  const byRole = largestFirst(roles.filter(([, bytes]) => bytes).map(([name, bytes]) => ({ name, bytes })));
  const byModule = modules.map(({ module, class: type, layers, bytes }) =>
    ({ bytes, name: [code(module), type !== module && dim(" ", layers > 1 && `${layers} × `, type)] }));
  const tensors = largest.map((tensor) => ({
    bytes: tensor.bytes * tensor.count,
    name: [tensor.count > 1 && `${grouped(tensor.count)} × `, tensorWords(tensor), dim(` (${tensor.role})`), siteLine(tensor.site)],
  }));
  const list = (rows) =>
    firstAndFolded(rows, (shown) => bars(shown, whole), clamp(rows.filter((row) => row.bytes >= whole / 100).length, 1, BUDGET_ROWS));
  return [
    element("div", { class: "columns" },
      byRole.length && part(`By role, ${size(whole)} in all`, bars(byRole, whole, { class: "bars roles" })),
      byModule.length && part("By module", list(byModule))),
    tensors.length && part("Largest tensors", list(tensors)),
  ];
}

function remedyList(remedies) {
  const verdict = (enough) =>
    enough != null && element("span", { class: `verdict ${enough ? "tone-good" : "tone-quiet"}` }, enough ? "enough" : "not enough");
  const row = ({ saves_bytes, action, enough }) => element("div", { class: "remedy" },
    element("span", { class: "number" }, saves_bytes > 0 && `−${size(saves_bytes)}`), element("span", {}, withCode(action), " ", verdict(enough)));
  return remedies.length && element("div", { class: "remedies" },
    element("h4", {}, "What to change, best first"), firstAndFolded(remedies, (shown) => element("div", {}, shown.map(row))));
}

function shortageCard(process, show) {
  const failure = process.shortage;
  const title = `${size(failure.requested_bytes)} was refused on ${memoryName(failure.device)}, with ${size(failure.live_bytes)} live`;
  const times = process.shortages.length > 1 && `the last of ${process.shortages.length} recorded`;
  const aside = [whereInRun(process, failure.event, failure.phase), times].filter(Boolean).join("; ");
  return card("tone-alarm", "out of memory", title, aside, show(failure.device, "shortage"),
    fields([
      ["cause", failure.cause],
      ["asked for", [tensorWords(failure.requested), siteWithStack(process, failure.site)]],
    ]),
    remedyList(failure.remedies), budgetParts(failure.budget));
}

function peakCard(process, device, show, isOpen) {
  const { peak } = device;
  const title = `${size(device.peak_live_bytes)} on ${memoryName(device.index)}` + (device.total_bytes ? `, of ${size(device.total_bytes)}` : "");
  // Under a leak every step is higher than the last, so none is usual.
  const isLeaking = process.findings.some((it) => it.verdict === "leak" && it.device === device.index);
  const isSpike = !isLeaking && peak.live_bytes > 1.2 * peak.usual_peak_bytes && peak.usual_peak_bytes;
  const aside = [whereInRun(process, peak.event, peak.phase), isSpike && `a usual step reaches ${size(peak.usual_peak_bytes)}`];
  const body = () => [budgetParts(peak.budget), remedyList(peak.remedies)];
  return card("tone-quiet", "peak", title, aside.filter(Boolean).join("; "), show(device.index, "peak"),
    isOpen ? body() : folder(element("summary", { class: "dim" }, "What filled it, and what would lower it"), body));
}
