// Lanes above one another, on the shared axis of time.
//
// A lane has a `title`, a `height`, and `draw(group, x)`. That returns its `legend`, and
// `at(left, top)`, which gives the `lines` and `action` for that point. A lane that a `service`
// feeds also tells if it `isEmpty`.

const AXIS_HEIGHT = 22;
const OFF_HEIGHT = 24;
const STATE_WORDS = { off: "off", unknown: "not known to be on", varying: "switched on and off" };

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = "11px system-ui, sans-serif";
const textWidth = (text) => ruler.measureText(text).width;

function fitted(text, room) {
  let kept = [...text.slice(0, Math.max(0, room / 2))];
  if (kept.join("") === text && textWidth(text) <= room) return text;
  while (kept.length > 2 && textWidth(`${kept.join("")}…`) > room)
    kept = kept.slice(0, kept.length * 0.92);
  return kept.length > 2 ? `${kept.join("")}…` : "";
}

function showTooltip(event, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  fill(
    tooltip,
    present(lines).map((line) => el("div", line)),
  );
  const { width, height } = tooltip.getBoundingClientRect();
  const below = event.clientY + 18;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 12, document.body.clientWidth - width - 4))}px`;
  tooltip.style.top = `${below + height < innerHeight ? below : Math.max(0, event.clientY - height - 10)}px`;
}

function timeTicks(x) {
  const [since, until] = x.domain();
  const count = Math.max(2, x.range()[1] / (USES_CLOCK ? 130 : 100));
  const step = d3.tickStep(since, until, count);
  const digits = Math.max(0, -Math.floor(Math.log10(step)));
  const clockTicks = () => d3.scaleUtc([since * 1000, until * 1000], x.range()).ticks(count);
  const values = USES_CLOCK && step > 1 ? clockTicks().map((date) => date / 1000) : x.ticks(count);
  return { values, format: (time) => moment(time, digits) };
}

function drawAxis(svg, x, ticks) {
  const fits = (time) =>
    Math.min(x(time), x.range()[1] - x(time)) > textWidth(ticks.format(time)) / 2;
  const axis = d3
    .axisTop(x)
    .tickValues(ticks.values.filter(fits))
    .tickFormat(ticks.format)
    .tickSize(4)
    .tickSizeOuter(0);
  svg.selectAll("*").remove();
  svg
    .append("g")
    .attr("class", "axis")
    .attr("transform", `translate(0,${AXIS_HEIGHT - 1})`)
    .call(axis);
}

function drawBands(group, x, spans, height, kind, label) {
  for (const span of spans) {
    const [left, right] = [Math.max(0, x(span.since)), Math.min(x.range()[1], x(span.until))];
    if (right < left) continue;
    const band = group.append("g").attr("class", `band ${kind}`);
    band
      .append("rect")
      .attr("x", left)
      .attr("width", Math.max(1, right - left))
      .attr("height", height);
    const text = label?.(span);
    if (!text || textWidth(text) + 6 > right - left) continue;
    band
      .append("text")
      .attr("x", (left + right) / 2)
      .attr("y", Math.min(height - 6, 16))
      .text(text);
  }
}

function drawLane(lane, x, ticks) {
  const { detail } = state.boot;
  const isOff = lane.isEmpty && wasAlways(lane.service, "off");
  const height = isOff ? OFF_HEIGHT : lane.height;
  const svg = d3.select(lane.svg).attr("height", height);
  svg.selectAll("*").remove();
  const gaps = lane.service ? serviceSpans(lane.service).filter((span) => span.state !== "on") : [];
  const gapWords = (span) =>
    isOff ? `off: not recorded without --enable ${lane.service}` : STATE_WORDS[span.state];
  const grid = ticks.values.map((time) => `M${Math.round(x(time)) + 0.5},0v${height}`).join("");
  if (!isOff) svg.append("path").attr("class", "grid").attr("d", grid);
  drawBands(
    svg,
    x,
    isOff ? [{ since: state.view[0], until: state.view[1] }] : gaps,
    height,
    "off",
    gapWords,
  );
  lane.drawn = {};
  if (!isOff) {
    drawBands(
      svg,
      x,
      detail.series.silences,
      height,
      "silent",
      lane.isFirst ? () => "no heartbeat" : null,
    );
    drawBands(svg, x, detail.undone, height, "undone");
    lane.drawn = lane.draw(svg.append("g"), x);
  }
  fill(lane.legend, lane.drawn.legend);

  lane.remarksAt = (time) => {
    const holds = (span) => span.since <= time && time <= span.until;
    const [gap, undone] = [gaps.find(holds), detail.undone.find(holds)];
    return present([
      gap && `${lane.service}: ${STATE_WORDS[gap.state]}`,
      detail.series.silences.some(holds) && "No heartbeat was recorded at this time",
      undone &&
        (undone.count > 1
          ? `${number(undone.count)} rollbacks`
          : `Rolled back to checkpoint ${undone.number}`),
    ]).map((remark) => el("span.muted", remark));
  };
}

function timeChart(label, lanes) {
  const newSvg = () => d3.create("svg").attr("aria-hidden", true).node();
  const axis = d3.select(newSvg()).attr("height", AXIS_HEIGHT);
  const plotBox = () => axis.node().getBoundingClientRect();
  const scale = () => d3.scaleLinear(state.view, [0, plotBox().width]);
  const rows = lanes.map((lane, index) => {
    Object.assign(lane, { svg: newSvg(), legend: el("div.legend"), isFirst: index === 0 });
    const pointed = (event) => {
      const { left, top } = lane.svg.getBoundingClientRect();
      const found = lane.drawn.at?.(event.clientX - left, event.clientY - top);
      const remarks = lane.remarksAt(scale().invert(event.clientX - left));
      return { lines: [...(found?.lines ?? []), ...remarks], action: found?.action };
    };
    lane.svg.addEventListener("pointermove", (event) => {
      const { lines, action } = pointed(event);
      lane.svg.classList.toggle("acts", Boolean(action));
      showTooltip(event, lines.length && !event.buttons ? lines : null);
    });
    lane.svg.addEventListener("pointerleave", (event) => showTooltip(event, null));
    lane.svg.addEventListener("click", (event) => pointed(event).action?.());
    const row = el("div.lane", el("div.lane-name", el("b", lane.title), lane.legend), lane.svg);
    return attributed(row, { "data-lane": lane.title });
  });
  const element = el(
    "div.chart",
    el("div.lane.scale", el("div.lane-name.muted", "Time since boot"), axis.node()),
    rows,
  );
  attributed(element, {
    tabindex: 0,
    role: "group",
    "aria-label": `${label}. Plus and minus zoom, the arrows move, 0 shows all.`,
  });
  makeZoomable(element, plotBox);

  function draw() {
    if (!plotBox().width) return;
    const x = scale();
    const ticks = timeTicks(x);
    byId("tooltip").hidden = true;
    drawAxis(axis, x, ticks);
    for (const lane of lanes) drawLane(lane, x, ticks);
  }
  return { element, draw };
}
