// The charts from which a moment is chosen: the whole run, and the inside of a step.

function runChart({ process, memory, bands, choose }) {
  const { samples, has_steps: isByStep } = memory;
  const isAllTraced = memory.traces.some((trace) => trace.events[0] <= samples[0]?.event && samples.at(-1).event <= trace.end);
  if (samples.length < 2 || (!isByStep && isAllTraced)) return null;
  const at = (event) => clamp(stepAt(samples, event), samples[0].step, samples.at(-1).step);
  const peak = memory.moments.find((moment) => moment.reason === "peak");
  const shortages = process.shortages.filter(([device]) => device === memory.device);
  return new Chart({
    id: "run", axis: isByStep ? "step" : "event",
    title: `${memory.device == null ? "Tensors and the heap in findings" : "Live memory"} ${isByStep ? "at the end of each step" : "over the run"}`,
    xs: samples.map((sample) => sample.step), rows: sampleRows(memory, bands.of),
    reserved: memory.device != null ? samples.map((sample) => sample.reserved) : null,
    marks: [
      peak && { x: at(peak.event), name: `peak, ${size(sum(peak.levels, (row) => row[1]))}`, tone: "peak" },
      ...shortages.reverse().map(([, event], index) => ({ x: at(event), name: index === 0 && "out of memory", tone: "oom" })),
    ].filter(Boolean),
    when: (index) => `${isByStep ? "at the end of step" : "at event"} ${grouped(samples[index].step)}`,
    choose: (index) => choose(samples[index].event),
  });
}

// The step around one of a trace's moments, with a margin. Its ends are estimated where the run kept none.
function stepAround(process, trace, index) {
  const { events, phases } = trace;
  const ends = hasSteps(process) ? process.points : [];
  const at = Math.min(lastAtMost(ends.map((point) => point.event), events[index] - 1), ends.length - 2);
  if (at < 0) return undefined;
  const [before, after] = [ends[at], ends[at + 1]];
  const length = (after.event - before.event) / (after.step - before.step);
  let [from, to] = [before.event, Math.max(after.event, events[index])];
  if (after.step - before.step > 1) {
    const forward = phases.findLast(([start, , name]) => start <= index && name === "forward" && events[index] - events[start] < length);
    from = forward ? events[forward[0]] : events[index] - length / 2;
    to = from + length;
  } else if (to > after.event + length / 2) {
    from = after.event;
  }
  const margin = Math.max((to - from) / 20, 12 - (to - from));
  return [Math.max(0, lastAtMost(events, from - margin)), Math.min(events.length - 1, lastAtMost(events, to + margin) + 1)];
}

function traceChart({ process, memory, bands, choose }, { trace, index }) {
  const { events } = trace;
  const reserved = new Float64Array(events.length + 1);
  for (const [from, to, , bytes] of trace.pages) {
    reserved[from] += bytes;
    reserved[to] -= bytes;
  }
  for (let at = 1; at < reserved.length; at++) reserved[at] += reserved[at - 1];
  const marks = memory.moments.filter((moment) => traceAt({ traces: [trace] }, moment.event)).flatMap(({ reason, event, levels }) => {
    const [x, bytes] = [events[lastAtMost(events, event)], sum(levels, (row) => row[1])];
    const asked = process.shortage?.requested_bytes;
    if (reason === "shortage") return { x, bytes, asked, name: `out of memory, asking for ${size(asked)}`, tone: "oom" };
    return reason === "peak" ? { x, bytes, name: `peak, ${size(bytes)}`, tone: "peak" } : [];
  });
  const phaseAt = (at) => trace.phases.find(([from, to]) => from <= at && at < to)?.[2];
  const stepEnds = process.points.filter((point) => point.event !== process.shortage?.event);
  const chart = new Chart({
    id: "step", axis: "event", title: hasSteps(process) && events[0] < process.points.at(-1).event ? "Inside a step" : "Each allocation and free", isStepped: true,
    xs: events, rows: traceRows(trace, bands.of), marks, view: stepAround(process, trace, index),
    reserved: trace.pages.length ? reserved : null,
    device: process.devices.find((device) => device.index === memory.device),
    strips: trace.phases.map(([from, to, name]) => ({ from: events[from], to: events[to] ?? events.at(-1), name })),
    dividers: hasSteps(process) ? stepEnds.map((point) => ({ x: point.event, name: `step ${grouped(point.step)} ends` })) : [],
    when: (at) => [`at event ${grouped(events[at])}`, whereInRun(process, events[at], phaseAt(at))].filter(Boolean).join(", "),
    choose: (at) => choose(events[at], chart),
  });
  return chart;
}

function timelineSection(view) {
  const [run, inside] = [runChart(view), element("div")];
  let [chart, trace] = [null, null];
  // `source` is the chart in which the moment was chosen, which must keep its zoom and its focus.
  const update = (moment, source) => {
    const sampled = view.memory.samples.findIndex((sample) => sample.event === moment.event);
    run?.show(sampled < 0 ? null : sampled, moment.name);
    if (chart && source === chart) return chart.show(lastAtMost(trace.events, moment.event), moment.name);
    if (moment.trace?.events.length > 1) {
      if (moment.trace === trace) chart.zoom(...(stepAround(view.process, trace, moment.index) ?? [0, Infinity]));
      else [chart, trace] = [traceChart(view, moment), moment.trace];
      chart.show(moment.index, moment.name);
      refill(inside, chart.node);
    } else {
      refill(inside, element("p", { class: "card dim" },
        "Single allocations are not known around this moment. They are kept for the end of a run, a peak and a shortage."));
    }
  };
  const hint = dim("Click or use the arrow keys to choose a moment. Drag to zoom.");
  // After running out of memory, the chart of the failing step matters most, so it comes first.
  const charts = [run?.node, inside];
  const node = section("timeline", "Timeline", hint, view.process.shortage ? charts.reverse() : charts);
  return { node, update };
}
