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
  const state = { running: "still running", cut: "ended abruptly" }[process.ending];
  return [
    process.command.map(baseName).join(" "),
    process.way === "snapshot" ? "PyTorch snapshot" : [groupName(process), state],
    steps && counted(steps.count, stepNoun(steps)) + loop,
    process.millis && duration(process.millis),
    process.differs,
  ].flat().filter(Boolean).join(" · ");
}

function aboutSection(process) {
  const groups = report.group_count > report.processes.length && `, of which this page shows ${report.processes.length}`;
  const pairs = [
    ["command", process.command.join(" ")],
    ["directory", process.directory],
    ["host", process.host],
    ["processes", report.process_count > 1 && [`${report.process_count} in ${counted(report.group_count, "group")}`, groups]],
    ...process.facts,
    ["page made by", `vramtrace ${report.version}`],
  ];
  return section("about", "About this run", null, element("div", { class: "card" }, fields(pairs)));
}

const [main, nav] = [document.querySelector("main"), element("nav")];

function showProcess(index) {
  const process = report.processes[index];
  const colourOf = coloursOf(process.findings);
  document.title = `${headline(process)} · vramtrace`;
  const sections = {
    Findings: findingsSection(process),
    Timeline: timelineSection(process, colourOf),
    "Flame graph": flameSection(process),
    Segments: segmentsSection(process, colourOf),
    Sites: tableSection(process),
    About: aboutSection(process),
  };
  const present = Object.entries(sections).filter(([, node]) => node);
  nav.replaceChildren(...present.map(([name, node]) => element("a", { href: `#${node.id}` }, name)));
  main.replaceChildren(
    element("h1", {}, headline(process)),
    element("p", { class: "dim" }, subtitle(process)),
    ...present.map(([, node]) => node));
}

const groupNames = report.processes.map((it) => groupName(it) + (it.leaked_bytes ? `: ${size(it.leaked_bytes)} to look at` : ""));
const groupChooser = groupNames.length && chooser("Processes", groupNames, showProcess);
if (!groupChooser) main.append(element("h1", {}, "Nothing was recorded, so nothing is known of leaks"));
document.querySelector("header").append(element("div", {},
  element("b", {}, "vramtrace"),
  report.simulated && element("span", { class: "tag" }, "simulated GPU"),
  groupNames.length > 1 && groupChooser,
  nav));
