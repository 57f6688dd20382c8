// Gives each stack one band, with a name and a colour that mean the same in every chart of the page.

const [HOT_COLOURS, COOL_COLOURS] = [4, 10];
const REST = { name: "everything else", colour: "var(--rest)" };
// The smallest band, as a share of its memory's peak. A thinner one would not be visible.
const THINNEST_BAND = 0.005;

// For each key that `keyOf` gives a stack: its bytes at each of a trace's moments.
function traceRows(trace, keyOf) {
  const rows = new Map();
  for (const [from, to, , bytes, , stack] of trace.blocks) {
    const row = entry(rows, keyOf(stack), () => new Float64Array(trace.events.length + 1));
    row[from] += bytes;
    row[to] -= bytes;
  }
  for (const [key, row] of rows) {
    for (let index = 1; index < row.length; index++) row[index] += row[index - 1];
    rows.set(key, row.subarray(0, -1));
  }
  return rows;
}

// The same, at each of a memory's samples.
function sampleRows(memory, keyOf) {
  const [rows, levels] = [new Map(), new Map()];
  memory.samples.forEach((sample, index) => {
    for (const [stack, bytes] of sample.changes) {
      entry(rows, keyOf(stack), () => new Float64Array(memory.samples.length))[index] += bytes - (levels.get(stack) ?? 0);
      levels.set(stack, bytes);
    }
  });
  for (const row of rows.values()) for (let index = 1; index < row.length; index++) row[index] += row[index - 1];
  return rows;
}

// For each key: the most that it held at any moment that the page has.
function highestOf(memory, keyOf) {
  const highest = new Map();
  const follow = (changes) => {
    const levels = new Map();
    for (const [stack, bytes] of changes) {
      const key = keyOf(stack);
      levels.set(key, (levels.get(key) ?? 0) + bytes);
      highest.set(key, Math.max(levels.get(key), highest.get(key) ?? 0));
    }
  };
  memory.moments.forEach((moment) => follow(moment.levels));
  for (const [key, row] of sampleRows(memory, keyOf)) highest.set(key, Math.max(most(row), highest.get(key) ?? 0));
  for (const { blocks } of memory.traces) {
    const changes = blocks.flatMap(([from, to, , bytes, , stack]) => [[stack, bytes, from], [stack, -bytes, to]]);
    follow(changes.sort((one, other) => one[2] - other[2] || one[1] - other[1]));
  }
  return highest;
}

// Names a stack after its holder if that holder has most of what the stack ever held, and otherwise after its line.
function nameStacks(process, memory, named) {
  const now = memory.moments.find((moment) => moment.reason === "now");
  const [atStep, atNow] = [partsByStack(process.findings, memory.parts), partsByStack(process.now?.findings, now?.parts ?? [])];
  for (const [id, highest] of highestOf(memory, (stack) => stack)) {
    const stack = process.stacks[id];
    const site = process.sites[stack.site];
    const [part] = largestFirst(atStep.get(id) ?? atNow.get(id) ?? []);
    const finding = part && (part.holder.is_alarm || part.bytes >= highest / 2) ? part.holder : null;
    const line = site.backward && !site.file ? "backward" : place(site);
    // A tensor's role stays the same when its variable is deleted, so the role makes the more stable name.
    const byRole = finding?.role && !finding.is_alarm && `${finding.what}, ${line}`;
    const name = byRole || ((finding && nameOf(finding)) ?? stack.owner ?? line);
    if (id && !named.has(id)) named.set(id, { name, isAlarm: finding?.is_alarm });
  }
}

// `first` are names that must have a colour. Alarms get the warm colours, and no colour is given twice.
function bandsOf(process, first) {
  const named = new Map();
  process.memories.forEach((memory) => nameStacks(process, memory, named));
  const alarms = new Set([...named.values()].filter((it) => it.isAlarm).map((it) => it.name));
  const shares = new Map(first.map((name) => [name, Infinity]));
  for (const memory of process.memories) {
    const whole = highestOf(memory, () => 0).get(0);
    for (const [name, bytes] of highestOf(memory, (stack) => named.get(stack)?.name)) {
      if (name) shares.set(name, Math.max(bytes / whole, shares.get(name) ?? 0));
    }
  }
  const [bands, used] = [new Map(), { hot: 0, cool: 0 }];
  for (const [name, share] of [...shares].sort((one, other) => other[1] - one[1] || 0)) {
    const [family, count] = alarms.has(name) ? ["hot", HOT_COLOURS] : ["cool", COOL_COLOURS];
    if (used[family] < count && (family === "hot" || share >= THINNEST_BAND)) {
      bands.set(name, { name, colour: `var(--${family}${used[family]++})` });
    }
  }
  const called = (name) => bands.get(name) ?? REST;
  return { called, of: (stack) => called(named.get(stack)?.name) };
}
