// One boot from start to end.

const STORY_ROWS = 12;
const MARKER_COLOURS = { findings: "red", marks: "teal", checkpoints: "violet", control: "grey" };

function markLabel(markers) {
  const others = d3.sum(markers, (marker) => marker.count) - 1;
  return others ? `(${number(others + 1)}) ${markers[0].text}` : markers[0].text;
}

function checkpointLane({ markers, undone }) {
  const lane = markerLane("Checkpoints", markers.checkpoints, "violet", kindsLabel, 2);
  const legend = undone.length > 0 && key("hatched", "rolled back");
  return {
    ...lane,
    service: "checkpoints",
    isEmpty: !markers.checkpoints.length,
    draw: (group, x) => ({ ...lane.draw(group, x), legend }),
  };
}

function timelineLanes(detail, tree) {
  const { markers, series } = detail;
  const part = (name, colour, from, column) => ({
    name,
    colour,
    bins: from.bin,
    values: from[column],
  });
  return present([
    markerLane(
      "Findings",
      markers.findings,
      "red",
      kindsLabel,
      markers.findings.length > 1 ? 2 : 1,
    ),
    markerLane(
      "Marks",
      markers.marks,
      "teal",
      markLabel,
      Math.max(1, Math.min(markers.marks.length, 2)),
    ),
    checkpointLane(detail),
    processLane(tree),
    amountLane("Address spaces", "processes", number, [
      part("started", "blue", series.starts, "count"),
    ]),
    amountLane("Disk", "disk", bytes, [
      part("read", "blue", series.disk, "read"),
      part("written", "orange", series.disk, "write"),
    ]),
    amountLane("Cache", "cache", (pages) => bytes(pages * PAGE_SIZE), [
      part("promoted", "teal", series.promoted, "pages"),
      part("evicted", "orange", series.evicted, "pages"),
    ]),
    series.hits.bin &&
      amountLane("Probes", "probes", number, [part("hits", "blue", series.hits, "count")]),
  ]);
}

// The markers again, as text, for a reader with no pointer or no patience to point.
function storyOf({ markers }) {
  const all = Object.entries(markers)
    .flatMap(([lane, own]) =>
      own.map((marker) => ({ ...marker, colour: markerColour(marker, MARKER_COLOURS[lane]) })),
    )
    .sort((one, other) => one.time - other.time);
  const element = el("div.story");
  const row = (marker) =>
    el(
      "div.moment",
      button("button.link", moment(marker.time), () =>
        showSpan(state.boot.id, marker.time, marker.last_time),
      ),
      key(marker.colour, el("bdi", marker.kind)),
      el(
        "div",
        el("bdi", marker.text),
        marker.count > 1 &&
          el("span.tag", `and ${number(marker.count - 1)} more until ${moment(marker.last_time)}`),
        wasUndone(state.boot.id, marker.time, marker.last_time) &&
          el("span.tag.undone", "later rolled back"),
      ),
    );
  function draw(count = STORY_ROWS) {
    const visible = all.filter((marker) => isInView(marker.time, marker.last_time));
    const more = () => {
      draw(count + 100);
      element.querySelectorAll(".moment button")[count].focus();
    };
    const rest = visible.length > count + 3 ? visible.length - count : 0;
    fill(
      element,
      el("h3", isWholeBoot() ? "In order" : "In view, in order"),
      visible.slice(0, visible.length - rest).map(row),
      !visible.length && el("p.muted", "No finding, mark or checkpoint."),
      rest > 0 &&
        button(
          "button.link.more",
          rest > 100 ? `Show 100 more of ${number(rest)}` : `Show ${rest} more`,
          more,
        ),
    );
  }
  return { element, draw };
}

function bootFacts({ facts }) {
  const { machine, boot } = state.boot;
  const ending = facts.ending ? `ended by ${facts.ending}` : "no shutdown in the log";
  const words = [
    `boot ${bootName(boot)}`,
    facts.cpus ? counted(facts.cpus, "CPU") : "its start is not in the log",
    ending,
  ];
  return [el("bdi", machineName(machine)), ` · ${words.join(" · ")}`];
}

// Returns what redraws it for a new view.
function drawTimeline(detail, tree) {
  const chart = timeChart("Timeline", timelineLanes(detail, tree));
  const story = storyOf(detail);
  const range = el("output.range");
  const { width, failed_requests: failed } = detail.series;
  const isJoined = Object.values(detail.markers).some((lane) =>
    lane.some((marker) => marker.count > 1),
  );
  const isCoarse = isJoined || width > 0.01 || detail.processes.shown < detail.processes.total;
  const options = code("");
  fill(
    byId("timeline"),
    heading("Timeline", bootFacts(detail)),
    el(
      "div.toolbar",
      zoomButtons(),
      range,
      el("span.hint.muted", "Drag or scroll to zoom. Keys: + − ← → 0"),
    ),
    chart.element,
    failed > 0 && note(`${counted(failed, "disk request")} failed.`),
    isCoarse &&
      note(
        `Amounts are summed over ${duration(width)}`,
        isJoined && ", and markers that crowd each other are joined",
        ". For finer detail, zoom in and make a report of that time alone: ",
        options,
      ),
    story.element,
  );
  return () => {
    const [since, until] = state.view;
    const digits = Math.max(0, Math.min(6, 3 - Math.floor(Math.log10(until - since))));
    range.textContent = `${moment(since, digits)} to ${moment(until, digits)}`;
    attributed(range, { "data-since": since, "data-until": until });
    options.textContent = `--since ${since.toFixed(digits)} --until ${until.toFixed(digits)}`;
    chart.draw();
    story.draw();
  };
}
