// Puts the page together, for one group of like processes at a time.

// "0-3, 5"
function rankRanges(ranks) {
  const runs = [];
  for (const rank of [...new Set(ranks)].sort((one, other) => one - other)) {
    if (runs.at(-1)?.[1] === rank - 1) runs.at(-1)[1] = rank;
    else runs.push([rank, rank]);
  }
  const words = runs.slice(0, 6).map(([low, high]) => (low === high ? `${low}` : `${low}-${high}`));
  return words.join(", ") + (runs.length > 6 ? ", …" : "");
}

function groupName(process) {
  if (process.ranks.length) return `${process.ranks.length > 1 ? "ranks" : "rank"} ${rankRanges(process.ranks)}`;
  const name = process.way === "snapshot" ? baseName(process.command[0] ?? "snapshot") : `pid ${process.pid}`;
  return process.members > 1 ? `${name} and ${process.members - 1} like it` : name;
}

function subtitle(process) {
  const { steps } = process;
  const loop = steps?.kind === "loop" && steps.file ? ` of the loop at ${place(steps)}` : "";
  const state = process.ending === "running" ? "still running" : process.failure;
  return [
    process.command.map(baseName).join(" "),
    process.way === "snapshot" ? "PyTorch snapshot" : [groupName(process), state],
    steps && counted(steps.count, stepNoun(steps)) + loop,
    process.millis && duration(process.millis),
    process.differs,
  ].flat().filter(Boolean).join(" · ");
}

function aboutSection(process) {
  const groups = about.group_count > processes.length && `, of which this page shows ${processes.length}`;
  const pairs = [
    ["command", process.command.join(" ")],
    ["directory", process.directory],
    ["host", process.host],
    ["processes", about.process_count > 1 && [`${about.process_count} in ${counted(about.group_count, "group")}`, groups]],
    ...process.facts,
    ["page made by", `vramtrace ${about.version}`],
  ];
  return section("about", "About this run", null, element("div", { class: "card" }, fields(pairs)));
}

// A run that ran out of memory opens on that moment. Any other opens on now, unless its alarm's memory was gone by then.
function openingMoment(process, memory) {
  const named = (reason) => memory.moments.find((moment) => moment.reason === reason && moment.levels.length);
  const alarmIn = (findings) => findings.find((finding) => finding.is_alarm && finding.device === memory.device);
  const alarm = alarmIn(process.findings);
  const isNowTelling = named("now") && memory.device != null && (!alarm || alarmIn(process.now.findings));
  const withAlarm = alarm?.is_apart ? momentWith(process, memory, alarm) : null;
  const shortage = memory.moments.find((moment) => moment.reason === "shortage");
  return shortage ?? (isNowTelling ? named("now") : withAlarm) ?? named("findings") ?? named("peak") ?? memory.moments[0];
}

// The sections that are all of one memory at one moment, under a bar that names both.
function explorer(process, bands, memory, opening, memories) {
  const chips = memory.moments.map((named) => button(reasonWords(process, named.reason), () => view.chooseNamed(named)));
  const free = element("span", { class: "plain", "aria-current": "true" });
  const show = (moment, source) => {
    chips.forEach((chip, index) => chip.setAttribute("aria-pressed", memory.moments[index].reason === moment.reason));
    [free.textContent, free.hidden] = [moment.name, moment.reason != null];
    sections.forEach(({ update }) => update(moment, source));
  };
  const view = {
    process, memory, bands,
    choose: (event, source) => show(momentAt(process, memory, event, memory.moments.find((named) => named.event === event)), source),
    chooseNamed: (named) => show(momentAt(process, memory, named.event, named)),
  };
  const first = momentAt(process, memory, opening.event, opening);
  const sections = [timelineSection(view), tilesSection(view), tableSection(view), flameSection(view, first), segmentsSection(view)].filter(Boolean);
  show(first);
  const bar = element("div", { class: "moments", role: "group", "aria-label": "Moment" }, memories, chips, free);
  return [bar, sections.map(({ node }) => node)];
}

const [main, nav] = [document.querySelector("main"), element("nav")];
const SECTION_NAMES = { findings: "Findings", timeline: "Timeline", sites: "What was live", flame: "Flame graph", segments: "Segments", about: "About" };

function showProcess(index) {
  const process = processes[index];
  const { memories } = process;
  const bands = bandsOf(process, process.ram?.history.length > 1 ? Object.values(RAM_PARTS) : []);
  const body = element("div");
  const open = (memory, named = openingMoment(process, memory)) => {
    const options = memories.map((it) => element("option", { selected: it === memory ? "" : null }, memoryName(it.device)));
    const onchange = ({ target }) => (open(memories[target.selectedIndex]), body.querySelector("select").focus());
    const choice = memories.length > 1 ? element("select", { "aria-label": "Memory", onchange }, options) : element("b", {}, memoryName(memory.device));
    refill(body, explorer(process, bands, memory, named, choice));
    linkSections();
  };
  // `target` is a moment's reason, or a finding whose memory is to be shown.
  const link = (device, target) => {
    const memory = memories.find((it) => it.device === device);
    const withReason = (reason) => memory.moments.find((it) => it.reason === reason);
    // The findings have no moment of their own if they are of now.
    const named = memory && (typeof target === "object" ? momentWith(process, memory, target)
      : withReason(target) ?? (target === "findings" && withReason("now")));
    return named && button("Show this moment", () => (open(memory, named), body.scrollIntoView()));
  };
  document.title = `${headline(process)} · vramtrace`;
  refill(main, element("h1", {}, headline(process)), element("p", { class: "dim" }, subtitle(process)),
    findingsSection(process, bands, link), body, aboutSection(process));
  const device = isAboutHost(process) ? null : process.shortage?.device ?? notableOf(process)[0]?.device;
  const fullest = (memory) => process.devices.find((it) => it.index === memory.device)?.peak_live_bytes ?? 0;
  const memory = memories.find((it) => it.device === device) ?? [...memories].sort((one, other) => fullest(other) - fullest(one))[0];
  if (memory) open(memory);
  else linkSections();
}

function linkSections() {
  const present = Object.entries(SECTION_NAMES).filter(([id]) => document.getElementById(id));
  refill(nav, present.map(([id, name]) => element("a", { href: `#${id}` }, name)));
}

const groupNames = processes.map((it) => groupName(it) + (it.leaked_bytes ? `: ${size(it.leaked_bytes)} to look at` : ""));
const groupChooser = groupNames.length && chooser("Processes", groupNames, showProcess);
if (!groupChooser) main.append(element("h1", {}, "Nothing was recorded, so nothing is known of leaks"));
document.querySelector("header").append(element("div", {},
  element("b", {}, "vramtrace"),
  about.simulated && element("span", { class: "tag" }, "simulated GPU"),
  groupNames.length > 1 && groupChooser,
  nav));
