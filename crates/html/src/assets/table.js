// All that was live at one moment, by site and holder, with every stack that leads there.

const [ROWS_AT_ONCE, STACKS_AT_ONCE] = [30, 10];

function siteWords(site) {
  const { file, line, source, backward } = site;
  return [place(site), file && withLine(file, line), site.function, source, backward && ["backward", backward.operator, siteWords(backward)]].flat().join("\n");
}

function holderWords(finding) {
  const { verdict, is_idle: isIdle, holder, what, also_held_by: others, stored_at: stored } = finding;
  return [verdict, isIdle ? "idle" : "", holder, what, others, stored && siteWords(stored)].flat().join("\n");
}

// A test for a moment's shares. A share passes if each word is in its site, its holders or its own stack.
function searchFor(process, words) {
  const [inNodes, known] = [words.map((word) => nodesWith(process, word)), new Map()];
  const has = (item, wordsOf, word) => item != null && entry(known, item, () => wordsOf(item).toLowerCase()).includes(word);
  return ({ stack, holder }) => {
    const { site, nodes, owner, role } = process.stacks[stack];
    return words.every((word, index) => nodes.some((node) => inNodes[index][node]) || has(process.sites[site], siteWords, word) ||
      has(holder, holderWords, word) || has(owner, String, word) || has(role, String, word));
  };
}

function rowsOf(process, shares) {
  const byHolder = new Map();
  for (const share of shares) {
    const { site, owner, role } = process.stacks[share.stack];
    const rows = entry(byHolder, share.holder ?? owner ?? role, () => new Map());
    const row = entry(rows, site, () => ({ site: process.sites[site], holder: share.holder, owner, role, bytes: 0, blocks: 0, shares: [] }));
    row.bytes += share.bytes;
    row.blocks += share.blocks;
    row.shares.push(share);
  }
  const isAlarm = (row) => Number(row.holder?.is_alarm ?? false);
  const rows = [...byHolder.values()].flatMap((rows) => [...rows.values()]);
  return largestFirst(rows).sort((one, other) => isAlarm(other) - isAlarm(one));
}

// Shows some of the items, and a button for the next ones.
function paged(items, count, show) {
  const onclick = ({ target }) => {
    const next = paged(items.slice(count), count, show).filter(Boolean);
    target.replaceWith(...next);
    next[0].querySelector("summary")?.focus();
  };
  const more = items.length > count && button(`Show more (${grouped(items.length - count)} left)`, onclick, { class: "plain more" });
  return [...items.slice(0, count).map(show), more];
}

// Lists the stacks through one site. Each is labelled with its innermost frames that the others do not all share.
function stackChoices(process, shares, words) {
  const stacks = shares.map((share) => framesOf(process, process.stacks[share.stack].nodes));
  const counts = new Map();
  stacks.forEach((frames) => new Set(frames).forEach((frame) => counts.set(frame, (counts.get(frame) ?? 0) + 1)));
  const list = (share) => stackList(process, process.stacks[share.stack].nodes, words);
  if (shares.length === 1) return list(shares[0]);
  const choice = ({ share, frames }, index) => {
    const own = frames.filter((frame) => counts.get(frame) < stacks.length);
    const python = own.filter((frame) => !isNative(frame));
    const telling = [...new Set([python[0] ?? own[0], ...python.filter((frame) => !/module\.py$/.test(frame.file)).slice(0, 3)])].filter(Boolean);
    const summary = element("summary", {}, element("b", {}, size(share.bytes)), " ", dim(telling.map(frameName).join("  ←  ")));
    return folder(summary, () => list(share), { class: "choice", open: index === 0 && share === shares[0] ? "" : null });
  };
  return [element("h4", {}, counted(shares.length, "stack")), paged(shares.map((share, at) => ({ share, frames: stacks[at] })), STACKS_AT_ONCE, choice)];
}

function siteRow({ process, bands }, row, words) {
  const { holder: finding, site } = row;
  const shares = largestFirst(row.shares);
  const number = (...children) => element("span", { class: "number" }, children);
  const holders = [finding?.holder ?? finding?.what ?? row.owner, ...(finding?.also_held_by ?? [])].filter(Boolean);
  const summary = element("summary", { class: "row", "data-bytes": row.bytes },
    number(size(row.bytes)), number(grouped(row.blocks)),
    element("div", { class: "swatched" }, swatch(bands.of(shares[0].stack).colour), siteLine(site)),
    element("span", {}, finding && verdictTags(finding),
      holders.map((holder, index) => (index ? element("div", {}, dim("and "), code(holder)) : code(holder))), !holders.length && dim(row.role)));
  const whole = finding?.verdict && [`${size(finding.bytes)} from ${counted(finding.site_count, "site")}`, growth(process, finding)].filter(Boolean).join(", ");
  const pairs = finding ? [["finding", whole], ...explanation(finding)] : [];
  return folder(summary, () => element("div", { class: "detail" }, fields(pairs), stackChoices(process, shares, words)));
}

function tableSection(view) {
  const { process, memory } = view;
  const [when, body, elsewhere] = [dim(), element("div"), element("p", { class: "elsewhere" })];
  const [count, borrowed] = [element("span", { class: "dim", role: "status" }), element("p", { class: "dim" })];
  let moment;
  const search = () => {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isFound = searchFor(process, words);
    const rows = rowsOf(process, sharesOf(moment).filter(isFound));
    const bytes = sum(rows, (row) => row.bytes);
    count.textContent = `${counted(rows.length, "site")}, ${size(bytes)}${words.length ? ` of ${size(moment.live)}` : ""}`;
    count.dataset.bytes = bytes;
    refill(body, paged(rows, ROWS_AT_ONCE, (row) => siteRow(view, row, words)));
    // The matching memory may be live only at another moment. Activations, for example, are not live between steps.
    const others = memory.moments.filter((named) => words.length && named.reason !== moment.reason).map((named) => {
      const other = momentAt(process, memory, named.event, named);
      const found = sum(sharesOf(other).filter(isFound), (share) => share.bytes);
      return found > bytes && [button(`${size(found)} ${other.name}`, () => view.chooseNamed(named)), " "];
    }).filter(Boolean);
    refill(elsewhere, others.length && [dim("More is found at another moment: "), others]);
  };
  const label = "Search holders, lines and stacks";
  const box = element("input", { type: "search", placeholder: label, "aria-label": label, oninput: search });
  const head = ["Size", "Blocks", "Allocated at", "Held by"].map((title, index) => element("span", { class: index < 2 ? "number" : null }, title));
  const thinned = element("p", { class: "dim" }, "The smallest stacks are added up as one, to keep this page small. The search cannot see their frames.");
  const update = (chosen) => {
    moment = chosen;
    when.textContent = moment.name;
    borrowed.textContent = moment.areHoldersOwn || process.way === "snapshot" ? "" : `Holders and verdicts are those found ${findingsWords(process)}.`;
    thinned.hidden = !moment.levels.get(0)?.bytes;
    search();
  };
  const rows = element("div", { class: "card rows" }, element("div", { class: "row dim" }, head), body);
  return { node: section("sites", ["What was live ", when], [count, box], elsewhere, borrowed, rows, thinned), update };
}
