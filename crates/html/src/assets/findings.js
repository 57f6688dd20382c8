// The answer: a headline, and a card for each thing that is wrong.

const MAX_CARDS = 6;

const toneOf = (finding) =>
  finding.is_alarm ? "tone-alarm" : finding.verdict === "fragmentation" ? "tone-warning" : "tone-quiet";

function headline(process) {
  const alarms = process.findings.filter((finding) => finding.is_alarm);
  if (alarms.length) {
    const [worst] = alarms;
    const words = { leak: "is leaking", garbage: "is waiting for the cycle collector", unfreed: "was never freed" };
    const more = alarms.length > 1 ? `, with ${counted(alarms.length - 1, "more alarm")}` : "";
    return `${size(worst.bytes)} ${words[worst.verdict]} from ${place(worst.sites[0])}${more}`;
  }
  if (process.out_of_memory.length) return `${memoryName(process.out_of_memory[0].device)} ran out of memory`;
  if (process.misuse.length) return "Memory was misused";
  if (!process.judged) return "Too short a run to tell a leak from warm-up";
  return process.findings.some((finding) => finding.suppressed_by) ? "No leak but those suppressed" : "No leak found";
}

function siteLine(site, note) {
  const where = element("code", { class: "place", title: site.file }, place(site));
  const source = site.source && element("code", { class: "source" }, site.source);
  const made = site.backward?.file && ` of ${place(site.backward)}`;
  const backward = site.backward && dim(` in ${site.backward.operator ?? "backward"}`, made);
  return element("div", {}, where, source, backward, note && dim(" ", note));
}

function card(tone, label, title, aside, pairs) {
  const heading = element("h3", {}, element("span", { class: "verdict" }, label), title, dim(aside));
  return element("article", { class: `card toned ${tone}` }, heading, fields(pairs));
}

function growth(finding) {
  if (!finding.bytes_per_step) return "";
  const noun = stepNoun(finding.growing);
  const length = finding.growing ? ` for ${counted(finding.growing.count, noun)}` : "";
  return `growing ${size(finding.bytes_per_step)} ${noun === "event" ? "an" : "a"} ${noun}${length}, `;
}

function explanation(finding) {
  const path = (holder) => element("div", {}, element("code", {}, holder));
  const stored = finding.stored_at;
  return [
    ["is", finding.what],
    ["stored", stored && path(`${stored.certain ? "" : "probably "}${place(stored)}   ${stored.source}`)],
    ["held by", finding.holder && path(finding.holder)],
    ["and by", finding.also_held_by.map(path)],
    [finding.is_alarm ? "fix" : "advice", finding.advice],
    ["suppressed by", finding.suppressed_by],
  ];
}

function findingCard(finding) {
  const shown = finding.sites.slice(0, 3);
  const sites = shown.map((site) => siteLine(site, finding.site_count > 1 && size(site.bytes)));
  if (finding.site_count > shown.length) sites.push(dim(`and ${counted(finding.site_count - shown.length, "more site")}`));
  const title = `${size(finding.bytes)} on ${memoryName(finding.device)}`;
  const pairs = [[finding.verdict === "fragmentation" ? "pinned by" : "allocated", sites], ...explanation(finding)];
  return card(toneOf(finding), finding.verdict, title, growth(finding) + counted(finding.blocks, "block"), pairs);
}

function outOfMemoryCard(failure) {
  const holder = (share) =>
    element("div", {}, `${size(share.bytes)} `, element("code", {}, share.holder ?? place(share.site)));
  const title = `${size(failure.requested_bytes)} was refused on ${memoryName(failure.device)}`;
  return card("tone-alarm", "out of memory", title, failure.step != null && `at step ${grouped(failure.step)}`, [
    ["asked for", siteLine(failure.site)],
    ["cause", failure.cause],
    ["held by", failure.holders.map(holder)],
  ]);
}

function misuseCard(misuse) {
  const title = misuse.bytes == null ? "a block" : `a block of ${size(misuse.bytes)}`;
  return card("tone-alarm", misuse.fault.replaceAll("_", " "), title, misuse.offset && `at offset ${misuse.offset}`, [
    ["owner", misuse.owner],
    ["allocated", misuse.allocated && siteLine(misuse.allocated)],
    ["freed", misuse.freed && siteLine(misuse.freed)],
  ]);
}

function deviceTiles(device) {
  const tile = (name, bytes) => element("div", {}, dim(name), element("b", {}, size(bytes)));
  return element("div", { class: "card tiles" },
    element("div", {}, dim(device.name ?? "Device"), element("b", {}, memoryName(device.index))),
    tile("Live", device.live_bytes),
    tile("Cached", device.cached_bytes),
    tile("Not reusable", device.not_reusable_bytes),
    tile("Peak live", device.peak_live_bytes),
    tile("Peak reserved", device.peak_reserved_bytes));
}

function findingsSection(process) {
  const notable = process.findings.filter((finding) => toneOf(finding) !== "tone-quiet");
  const notes = [
    ...process.notes,
    ...process.parameters.map((cost) => `${cost.parameter} (${size(cost.bytes)}) ${cost.summary}`),
    ...report.unused_suppressions.map((entry) => `This suppression matched nothing: ${entry}`),
  ];
  if (notable.length > MAX_CARDS) notes.unshift(`${counted(notable.length - MAX_CARDS, "more finding")} in the table below.`);
  return element("section", { id: "findings", style: "margin-top: 16px" },
    process.out_of_memory.slice(-2).map(outOfMemoryCard),
    process.misuse.slice(0, MAX_CARDS).map(misuseCard),
    notable.slice(0, MAX_CARDS).map(findingCard),
    process.devices.map(deviceTiles),
    notes.length && element("div", { class: "card" }, element("ul", { class: "notes" }, notes.map((note) => element("li", {}, note)))));
}
