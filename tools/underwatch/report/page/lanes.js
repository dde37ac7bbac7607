// The lanes that show moments, amounts and counters.

const LABEL_ROW = 18;
const NEAR = 5; // pixels
const COLUMN = 2.5; // pixels, at least
const PAGE_SIZE = 4096;

const key = (colour, ...words) => el("div", el(`span.swatch.${colour}`), words);
const isInView = (since, until = since) => until >= state.view[0] && since <= state.view[1];
const markerColour = (marker, colour) => (marker.kind === "lost" ? "amber" : colour);

function markerLines(marker) {
  const others =
    marker.count > 1 && ` and ${number(marker.count - 1)} more until ${moment(marker.last_time)}`;
  return [
    el("span", el("b", marker.kind), el("span.muted", ` at ${moment(marker.time)}`, others)),
    guestText(marker.text),
  ];
}

function markerLane(title, markers, colour, label, rows = 1) {
  function draw(group, x) {
    const clusters = [];
    for (const marker of markers.filter(({ time, last_time: last }) => isInView(time, last))) {
      const last = clusters.at(-1);
      if (last && x(marker.time) - last.left < NEAR) last.markers.push(marker);
      else clusters.push({ left: Math.max(0, x(marker.time)), markers: [marker] });
    }
    clusters.forEach((cluster, index) => {
      const top = 4 + (index % rows) * LABEL_ROW;
      const right = x(d3.max(cluster.markers, (marker) => marker.last_time));
      const width = Math.max(3, Math.min(right, x.range()[1]) - cluster.left);
      const colours = cluster.markers.map((marker) => markerColour(marker, colour));
      const shape = group
        .append("rect")
        .attr("class", `marker ${colours.includes(colour) ? colour : colours[0]}`);
      shape
        .attr("x", cluster.left - 1.5)
        .attr("y", top)
        .attr("width", width)
        .attr("height", 15)
        .attr("rx", 1);
      cluster.right = cluster.left + width;
      const text = label(cluster.markers);
      const room = (clusters[index + rows]?.left ?? x.range()[1]) - cluster.right - 8;
      const isAlone = index < rows && room < textWidth(text) && textWidth(text) + 8 < cluster.left;
      const words = group.append("text").attr("y", top + 11.5);
      if (isAlone)
        words
          .attr("x", cluster.left - 6)
          .attr("text-anchor", "end")
          .text(text);
      else words.attr("x", cluster.right + 3).text(fitted(text, room));
    });
    const at = (left) => {
      const near = clusters.filter(
        (cluster) => cluster.left - NEAR < left && left < cluster.right + NEAR,
      );
      const all = near.flatMap((cluster) => cluster.markers);
      const firsts = all.filter(
        (marker) => marker === all.find(({ kind }) => kind === marker.kind),
      );
      const told = [...new Set([...firsts, ...all])]; // A flood of one kind must hide no other.
      const rest = d3.sum(told.slice(3), (marker) => marker.count);
      return {
        lines: [
          ...told.slice(0, 3).flatMap(markerLines),
          ...(rest ? [`and ${number(rest)} more`] : []),
        ],
      };
    };
    if (!markers.length)
      group.append("text").attr("class", "muted").attr("x", 4).attr("y", 15.5).text("none");
    return { at };
  }
  return { title, height: 5 + rows * LABEL_ROW, draw };
}

function kindsLabel(markers) {
  const counts = new Map();
  for (const { kind, count } of markers) counts.set(kind, (counts.get(kind) ?? 0) + count);
  return [...counts]
    .map(([kind, count]) => (count > 1 ? `${kind} ×${number(count)}` : kind))
    .join(", ");
}

// Each part has a `name`, a `colour`, and its `bins` and `values`. A second part hangs downwards.
function amountLane(title, service, describe, parts) {
  const height = parts.length > 1 ? 68 : 52;
  const base = parts.length > 1 ? height / 2 : height;

  function draw(group, x) {
    const { width } = state.boot.detail.series;
    const least = COLUMN / (x(width) - x(0));
    const power = 10 ** Math.floor(Math.log10(Math.max(least, 1)));
    const joined = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
    const step = joined * width;
    const sums = parts.map(({ bins = [], values }) => {
      const columns = new Map();
      let total = 0;
      for (
        let at = d3.bisectLeft(bins, state.view[0] / width - 1);
        bins[at] * width <= state.view[1];
        at++
      ) {
        const column = Math.floor(bins[at] / joined);
        if (values[at]) columns.set(column, (columns.get(column) ?? 0) + values[at]);
        total += values[at];
      }
      return { columns, total };
    });
    const peak = d3.max(sums, ({ columns }) => d3.max([...columns.values()]));
    const y = d3.scaleLinear([0, peak], [1.5, base - 3]);
    const thickness = x(step) - x(0) - 0.6;
    sums.forEach(({ columns }, index) => {
      const bars = [...columns].map(
        ([column, sum]) =>
          `M${x(column * step)},${base}v${index ? y(sum) : -y(sum)}h${thickness}V${base}z`,
      );
      group.append("path").attr("class", `amount ${parts[index].colour}`).attr("d", bars.join(""));
    });

    const states = serviceSpans(service).filter((span) => isInView(span.since, span.until));
    const isBlind = !peak && states.length > 0 && states.every((span) => span.state !== "on");
    const at = (left) => {
      const column = Math.floor(x.invert(left) / step);
      if (!sums.some(({ columns }) => columns.has(column))) return null;
      const amounts = parts.map((part, index) =>
        key(part.colour, `${describe(sums[index].columns.get(column) ?? 0)} ${part.name}`),
      );
      return {
        lines: [el("span.muted", `${duration(step)} from ${moment(column * step)}`), ...amounts],
      };
    };
    const legend = parts.map((part, index) =>
      key(part.colour, `${describe(sums[index].total)} ${part.name}`),
    );
    if (peak) legend.push(el("div", `peak ${describe(peak)} in ${duration(step)}`));
    return { at, legend: isBlind ? el("span.muted", STATE_WORDS[states[0].state]) : legend };
  }
  return { title, service, isEmpty: !parts.some((part) => part.bins), height, draw };
}

// Steps of a counter's rate, or of a level, each with its `since`, `until` and `value`.
function levelLane(title, colour, describe, steps) {
  const height = 44;

  function draw(group, x) {
    const visible = steps.filter((step) => isInView(step.since, step.until));
    const peak = d3.max(visible, (step) => step.value) ?? 0;
    const y = d3.scaleLinear([0, peak || 1], [height - 1, 5]);
    const points = visible.flatMap(({ since, until, value }) => [
      [x(since), y(value)],
      [x(until), y(value)],
    ]);
    group
      .append("path")
      .attr("class", `area ${colour}`)
      .attr(
        "d",
        d3
          .area()
          .y0(height)
          .y1((point) => point[1])(points),
      );
    group.append("path").attr("class", `line ${colour}`).attr("d", d3.line()(points));
    const at = (left) => {
      const step = visible.find(({ since, until }) => x(since) <= left && left <= x(until));
      return (
        step && {
          lines: [
            el("span.muted", `${moment(step.since)} to ${moment(step.until)}`),
            describe(step.value),
          ],
        }
      );
    };
    return { at, legend: visible.length ? `peak ${describe(peak)}` : "not recorded" };
  }
  return { title, height, draw };
}
