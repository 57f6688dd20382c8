// The answer: a headline, and a card for each thing that is wrong or worth knowing. Each card names its moment.

const [MAX_CARDS, NOW_ROWS] = [6, 5];
// Resident memory changes by whole pages, so a rate of under a page a step is noise.
const LEAST_RATE = 4096;

const RAM_PARTS = {
  tensors: "live tensors", other_heap: "other live heap", kept_by_malloc: "freed, but kept by malloc",
  other_mappings: "other mappings", files: "files and shared memory",
};
const SHORTAGE_WORDS = {
  model_state: "the model's state does not fit", activations: "activations do not fit", growth: "memory kept growing",
  spike: "one step needed far more than the others", fragmentation: "what was free was in pieces",
  too_large: "one request was larger than the device", elsewhere: "other processes or a limit left no room",
};

const toneOf = (finding) =>
  finding.is_alarm ? "tone-alarm" : finding.verdict === "fragmentation" ? "tone-warning" : "tone-quiet";
const verdictTags = (finding) => [finding.verdict !== "steady" && finding.verdict, finding.is_idle && "idle"].filter(Boolean)
  .map((word) => [element("span", { class: `verdict ${toneOf(finding)}` }, word), " "]);

// Returns the findings that get a card. In RAM a small leak can pin far more than it holds, so the host's go by size.
function notableOf(process) {
  const least = Math.max(sum(process.findings, (it) => it.bytes), most(process.devices, (it) => it.peak_live_bytes)) / 100;
  const isWorthKnowing = (it) => it.verdict === "gathered" || it.is_idle || (it.device == null && it.bytes_per_step && !it.suppressed_by);
  const notable = process.findings.filter((it) => toneOf(it) !== "tone-quiet" || (isWorthKnowing(it) && it.bytes >= least));
  const onHost = largestFirst(notable.filter((it) => it.device == null));
  return notable.map((it) => (it.device == null ? onHost.shift() : it));
}

// Whether the page opens on host memory.
function isAboutHost(process) {
  if (process.shortage) return false;
  const [first] = notableOf(process);
  if (!process.devices.some((device) => device.peak_live_bytes)) return first != null || process.ram != null;
  return first != null && first.device == null && (toneOf(first) !== "tone-quiet" || process.ram != null);
}

function rateWords({ bytes_per_step: rate }) {
  return Math.abs(rate) >= LEAST_RATE ? `${rate > 0 ? "growing" : "shrinking"} ${size(Math.abs(rate))} a step` : "";
}

function trouble(finding) {
  const words = {
    leak: "is leaking from", garbage: "is waiting for the cycle collector from", unfreed: "was never freed from",
    library: "is kept by a library for", gathered: "was gathered at",
  };
  if (finding.is_apart && finding.verdict === "leak" && !finding.has_blocks) return `${size(finding.bytes)} of ${finding.what} is piling up from ${place(finding.sites[0])}`;
  if (finding.verdict === "fragmentation") return `${size(finding.bytes)} is freed, but kept by malloc`;
  return `${size(finding.bytes)} ${words[finding.verdict] ?? "is held from"} ${place(finding.sites[0])}`;
}

function headline(process) {
  const alarms = process.findings.filter((finding) => finding.is_alarm);
  if (process.shortage) {
    const { device, kind } = process.shortage;
    const reasons = [!(kind === "growth" && alarms.length) && SHORTAGE_WORDS[kind], alarms.length && trouble(alarms[0])];
    return `${memoryName(device)} ran out of memory: ${reasons.filter(Boolean).join(", and ")}`;
  }
  const [cause] = notableOf(process);
  if (isAboutHost(process) && cause?.bytes_per_step && (alarms.length || cause.verdict !== "gathered")) {
    const rate = process.ram && rateWords(process.ram.resident);
    const leak = alarms.length && alarms[0] !== cause ? `, and ${trouble(alarms[0])}` : "";
    return `${rate ? `RAM is ${rate}: ` : ""}${trouble(cause)}${leak}`;
  }
  if (alarms.length) return trouble(alarms[0]) + (alarms.length > 1 ? `, with ${counted(alarms.length - 1, "more alarm")}` : "");
  if (process.misuse.length) return "Memory was misused";
  if (process.now?.summary) return process.now.summary;
  if (process.findings.some((finding) => finding.suppressed_by)) return "No leak but those suppressed";
  if (process.unexplained_bytes) return `Unsure: no leak showed, but ${size(process.unexplained_bytes)} of growth is not explained`;
  if (process.failure) return `The program ${process.failure}, with ${process.judged ? "no leak until then" : "too few steps to judge"}`;
  if (!process.judged) return "Too short a run to tell a leak from warm-up";
  const where = cause && (cause.holder ? `in ${cause.holder}` : `at ${place(cause.sites[0])}`);
  if (cause?.verdict === "gathered") return `No leak: ${size(cause.bytes)} was gathered on purpose ${where}`;
  return cause?.is_idle ? `No leak, but ${size(cause.bytes)} is idle ${where}` : "No leak found";
}

function siteWithStack(process, site, note) {
  const hasStack = site.nodes?.some(Boolean);
  const line = siteLine(site, note);
  const library = site.library && element("div", { class: "library" }, dim("in "), siteLine(site.library));
  return [hasStack ? folder(element("summary", {}, line), () => stackList(process, site.nodes), { class: "site" }) : line, library];
}

function card(tone, label, title, aside, link, ...children) {
  const heading = element("div", { class: "card-head" }, element("h3", {}, element("span", { class: "verdict" }, label), title, dim(aside)), link);
  return element("article", { class: `card toned ${tone}` }, heading, children);
}

function growth(process, { pace, growing, verdict }) {
  if (!pace) return "";
  const words = `${verdict === "gathered" ? "grew" : "growing"} ${pace}`;
  if (!growing || growing.kind === "events") return words;
  const isMainLoop = growing.kind === "marked" || (growing.line === process.steps?.line && growing.file === process.steps?.file);
  return `${words} for ${counted(growing.count, "step")}${isMainLoop ? "" : ` of the loop at ${place(growing)}`}`;
}

// Says which moment a finding's size is from. Most are from the end of the last step.
function whenFound(process, finding) {
  if (finding.verdict === "unfreed") return "at exit";
  if (finding.verdict === "garbage") return "between collections";
  if (finding.is_apart && finding.has_blocks) return `at its largest, not ${findingsWords(process)}`;
  // Resident memory is not read at every step.
  return finding.device == null && !finding.has_blocks && process.ram ? ramWords(process) : findingsWords(process);
}

function explanation(finding) {
  const path = (holder) => element("div", {}, code(holder));
  const stored = finding.stored_at;
  return [
    ["stored", stored && siteLine(stored, !stored.certain && "(probably)")],
    ["is", finding.what !== finding.holder && finding.what],
    ["held by", finding.holder && path(finding.holder)],
    ["and by", finding.also_held_by?.map(path)],
    ["why", finding.why],
    [toneOf(finding) === "tone-quiet" ? "advice" : "fix", withCode(finding.advice)],
    ["suppressed by", finding.suppressed_by],
  ];
}

function findingCard(process, finding, show) {
  const sites = finding.sites.map((site) => siteWithStack(process, site, finding.site_count > 1 && size(site.bytes)));
  if (finding.site_count > sites.length) sites.push(dim(`and ${counted(finding.site_count - sites.length, "more site")}`));
  const isGap = finding.verdict === "fragmentation";
  const title = `${size(finding.bytes)} ${isGap ? "of gaps " : ""}on ${memoryName(finding.device)}`;
  const label = finding.is_idle && finding.verdict === "steady" ? "idle" : finding.verdict;
  const aside = [
    whenFound(process, finding),
    finding.is_apart && !finding.has_blocks && "no part of live memory",
    finding.share_of_peak != null && `${Math.round(100 * finding.share_of_peak)}% of the peak`,
    growth(process, finding),
    finding.has_blocks && counted(finding.blocks, "block"),
    finding.is_idle && "unread for most of the run",
  ];
  const link = show(finding.device, finding.is_apart && finding.has_blocks ? finding : "findings");
  return card(toneOf(finding), label, title, aside.filter(Boolean).join(", "), link,
    fields([[isGap ? "pinned by" : "allocated", sites], ...explanation(finding)]));
}

function misuseCard(process, misuse) {
  const title = misuse.bytes == null ? "a block" : `a block of ${size(misuse.bytes)}`;
  return card("tone-alarm", misuse.fault.replaceAll("_", " "), title, misuse.offset && `at offset ${misuse.offset}`, null, fields([
    ["owner", misuse.owner],
    ["allocated", misuse.allocated && siteWithStack(process, misuse.allocated)],
    ["freed", misuse.freed && siteWithStack(process, misuse.freed)],
  ]));
}

function nowCard(process, { index, live_bytes: live }, isFirst, show) {
  const { findings, summary } = process.now;
  const shown = largestFirst(findings.filter((it) => it.device === index && it.bytes >= live / 200)).slice(0, NOW_ROWS);
  const rows = shown.map((it) => ({
    bytes: it.bytes,
    name: [
      verdictTags(it), nameOf(it) && code(nameOf(it)),
      it.also_held_by.slice(0, 2).map((other) => [dim(" and "), code(other)]), dim(nameOf(it) && " from ", place(it.sites[0])),
    ],
  }));
  const rest = live - sum(shown, (it) => it.bytes);
  if (rest > 0) rows.push({ bytes: rest, name: dim("smaller holders") });
  const when = nowWords(process);
  return card(summary ? "tone-warning" : "tone-now", "now", `${size(live)} live on ${memoryName(index)}`,
    when === "now" ? "at the moment of asking" : when, show(index, "now"),
    isFirst && summary !== headline(process) && summary && element("p", {}, summary), bars(rows, live, { class: "bars now" }));
}

const ramWords = (process) => (process.ram.step == null ? "at the last reading" : `at the end of step ${grouped(process.ram.step)}`);

function ramCard(process, bands) {
  const { resident, parts, history } = process.ram;
  const rows = Object.entries(RAM_PARTS).map(([key, name]) => ({ bytes: parts[key].bytes, name: [name, dim(" ", rateWords(parts[key]))] }));
  const aside = [ramWords(process), rateWords(resident)].filter(Boolean).join(", ");
  const axis = hasSteps(process) ? "step" : "event";
  const xs = history.map(({ event }) => (hasSteps(process) ? stepAt(process.points, event) : event));
  const chart = history.length > 1 && new Chart({
    id: "ram", title: "Resident memory", axis, xs,
    rows: new Map(Object.entries(RAM_PARTS).map(([key, name]) => [bands.called(name), history.map((reading) => reading[key])])),
    when: (index) => `${hasSteps(process) ? "at the end of step" : "at event"} ${grouped(xs[index])}`,
    choose: (index) => chart.show(index),
  });
  return card("tone-now", "RAM", `${size(resident.bytes)} resident`, aside, null,
    bars(largestFirst(rows.filter((row) => row.bytes)), resident.bytes, { class: "bars ram" }), chart.node);
}

// `show` makes the button that turns the rest of the page to one memory's named moment.
function findingsSection(process, bands, show) {
  const notable = notableOf(process);
  const isDear = (cost) => cost.bytes + cost.gradient_bytes + cost.optimizer_bytes >= sum(process.findings, (it) => it.bytes) / 5;
  const notes = [
    ...process.notes,
    ...process.parameters.filter(isDear).map((cost) => `${cost.parameter} (${size(cost.bytes)}) ${cost.summary}`),
    ...about.unused_suppressions.map((entry) => `This suppression matched nothing: ${entry}`),
  ];
  if (notable.length > MAX_CARDS) notes.unshift(`${counted(notable.length - MAX_CARDS, "more finding")} in the table below.`);
  const isTroubled = process.shortage != null || notable.some((finding) => toneOf(finding) !== "tone-quiet");
  const used = process.devices.filter((device) => device.peak_live_bytes);
  const devicesNow = process.now?.devices.filter((now) => used.some((device) => device.index === now.index)) ?? [];
  const now = devicesNow.map((device, index) => nowCard(process, device, index === 0, show));
  const cards = notable.slice(0, MAX_CARDS).map((finding) => findingCard(process, finding, show));
  if (process.ram) cards.splice(isAboutHost(process) ? 1 : MAX_CARDS, 0, ramCard(process, bands));
  const peaks = used.filter((device) => device.peak);
  // For a running program, what it holds now comes first. For one that has ended, its alarms come first.
  const leadsWithNow = !(isTroubled || isAboutHost(process)) || (process.ending === "running" && process.way !== "snapshot");
  return element("section", { id: "findings" },
    process.shortage && shortageCard(process, show),
    process.failure && !process.shortage && card("tone-warning", "stopped", `The program ${process.failure}`, "this page shows the run up to then"),
    process.misuse.slice(0, MAX_CARDS).map((misuse) => misuseCard(process, misuse)),
    leadsWithNow ? [now, cards] : [cards, now],
    peaks.map((device) => peakCard(process, device, show, !isTroubled && !process.now?.summary && peaks.length === 1)),
    notes.length && element("div", { class: "card" }, element("ul", { class: "notes" }, notes.map((note) => element("li", {}, note)))));
}
