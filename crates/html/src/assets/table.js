// Every site of every finding, with its stack.

const ROWS_AT_ONCE = 50;

const frameWords = report.frames.map((frame) =>
  [frame.function, frame.file && withLine(frame.file, frame.line), frame.module, frame.source].join("\n").toLowerCase());

function stackList(stack) {
  const item = (frame) => element("li", { class: frame.user ? "user" : null },
    frame.function, "  ", dim(frame.file ? withLine(frame.file, frame.line) : frame.module),
    frame.user && frame.source && element("code", {}, frame.source));
  return stack.length && element("ol", { class: "stack" }, stack.map((id) => item(report.frames[id])));
}

function siteRow({ finding, site }) {
  const number = (text) => element("span", { class: "number" }, text);
  const isWhole = finding.site_count <= 1;
  const summary = element("summary", { class: "row" },
    element("span", {}, element("span", { class: `verdict ${toneOf(finding)}` }, finding.verdict)),
    number(size(site.bytes)),
    number(isWhole && finding.bytes_per_step && size(finding.bytes_per_step)),
    number(grouped(site.blocks)),
    siteLine(site),
    element("code", {}, finding.holder ?? finding.what));
  const ontoggle = ({ target }) => {
    if (target.childElementCount > 1) return;
    const whole = `${size(finding.bytes)} on ${memoryName(finding.device)}, ${growth(finding)}${counted(finding.site_count, "site")}`;
    const pairs = [["finding", whole], ...explanation(finding)];
    target.append(element("div", { class: "detail" }, fields(pairs), stackList(site.stack)));
  };
  return element("details", { ontoggle }, summary);
}

function tableSection(process) {
  const rows = process.findings.flatMap((finding) => {
    const sites = finding.sites.length ? finding.sites : [{ bytes: finding.bytes, blocks: finding.blocks, stack: [] }];
    const about = [finding.verdict, finding.holder, finding.what, memoryName(finding.device)];
    return sites.map((site) => {
      const words = [...about, site.file && withLine(site.file, site.line), site.function, site.source];
      return { finding, site, words: words.join("\n").toLowerCase() };
    });
  });
  const [body, count] = [element("div"), element("span", { class: "dim", role: "status" })];
  const showFrom = (matches, first) => {
    const rest = matches.length - first - ROWS_AT_ONCE;
    const onclick = ({ target }) => {
      target.remove();
      showFrom(matches, first + ROWS_AT_ONCE);
    };
    const more = rest > 0 && element("button", { class: "more", onclick }, `Show more (${grouped(rest)} left)`);
    furnish(body, {}, [matches.slice(first, first + ROWS_AT_ONCE).map(siteRow), more]);
  };
  const search = (query) => {
    const has = (row, word) => row.words.includes(word) || row.site.stack.some((id) => frameWords[id].includes(word));
    const words = query.toLowerCase().split(/\s+/);
    const matches = rows.filter((row) => words.every((word) => has(row, word)));
    const bytes = matches.reduce((sum, row) => sum + row.site.bytes, 0);
    count.textContent = `${counted(matches.length, "site")}, ${size(bytes)}`;
    body.replaceChildren();
    showFrom(matches, 0);
  };
  search("");

  const label = "Search holders, lines and stacks";
  const box = element("input", { type: "search", placeholder: label, "aria-label": label, oninput: () => search(box.value) });
  const titles = ["Verdict", "Size", "A step", "Blocks", "Allocated at", "Held by"];
  const head = titles.map((title, index) => element("span", { class: index > 0 && index < 4 ? "number" : null }, title));
  const isThinned = process.finding_count > process.findings.length ||
    process.findings.some((finding) => finding.site_count > finding.sites.length);
  return section("sites", "Sites", [count, box],
    element("div", { class: "card rows" }, element("div", { class: "row dim" }, head), body),
    isThinned && element("p", { class: "dim" }, "The smallest are left out to keep this page small. The JSON report has them."));
}
