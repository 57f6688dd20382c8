// What is reserved from the driver, and which parts of it are live.

function segmentBar(segment, rowBytes, process, colourOf) {
  const live = segment.live.reduce((sum, [, bytes]) => sum + bytes, 0);
  const percent = (bytes) => `${(bytes / segment.bytes) * 100}%`;
  const about = () => element("div", { class: "dim" }, `segment ${segment.address}: ${size(live)} live of ${size(segment.bytes)}`);
  const spans = segment.live.map(([offset, bytes, index]) => {
    const finding = process.findings[index];
    return element("i", {
      style: `left: ${percent(offset)}; width: ${percent(bytes)}; background: ${colourOf(index)}`,
      ...tipped(() => [element("b", {}, size(bytes)), " ", finding ? nameOf(finding) : "live", about()]),
    });
  });
  const style = `width: calc(${(segment.bytes / rowBytes) * 100}% - 4px)`;
  return element("div", { class: live ? "segment pinned" : "segment", style, ...tipped(about) }, spans);
}

function segmentMap(device, process, colourOf) {
  const sizes = device.segments.map((segment) => segment.bytes);
  const shown = sizes.reduce((sum, bytes) => sum + bytes, 0);
  const rowBytes = Math.max(...sizes, shown / Math.min(12, Math.sqrt(sizes.length)));
  const sum = `${size(device.reserved_bytes)} reserved = ${size(device.live_bytes)} live + ` +
    `${size(device.cached_bytes)} cached + ${size(device.not_reusable_bytes)} not reusable`;
  const partial = shown < device.reserved_bytes && ` The map shows ${size(shown)} of it.`;
  return [
    element("p", { class: "dim", style: "margin-bottom: 10px" }, sum, ".", partial),
    element("div", { class: "segments" }, device.segments.map((it) => segmentBar(it, rowBytes, process, colourOf))),
    legend([
      ["linear-gradient(90deg, var(--hot0) 50%, var(--cool0) 50%)", "live, coloured by finding"],
      ["var(--pinned)", "free, in a segment with a live block"],
      ["var(--inset); outline: 1px solid var(--line)", "a wholly free segment"],
    ]),
  ];
}

function segmentsSection(process, colourOf) {
  const devices = process.devices.filter((device) => device.segments.length);
  if (!devices.length) return null;
  const body = element("div", { class: "card" });
  const show = (index) => body.replaceChildren(...segmentMap(devices[index], process, colourOf));
  return section("segments", "Segments", chooser("Device", devices.map((it) => memoryName(it.index)), show), body);
}
