// What the hypervisor itself took.

const BITS_A_BYTE = 10; // on a serial line, with the start and stop bits

// From a counter since boot. Its first value is of use only if the boot's start is in the report.
function rates({ time = [], ...columns }, column) {
  const points = time.map((at, index) => [at, columns[column][index]]);
  if (state.boot.start < 1) points.unshift([0, 0]);
  return d3
    .pairs(points, ([since, before], [until, after]) => ({
      since,
      until,
      value: (after - before) / (until - since),
    }))
    .filter(({ value }) => Number.isFinite(value) && value >= 0);
}

function costFigures({ cost, facts }) {
  const { stats, exits, time } = cost;
  const absent = (name, event) => [name, "unknown", `the log has no ${event} event`];
  const modelled = (exits * cost.ticks_an_exit) / (facts.tsc_hz * facts.cpus * time);
  const linkShare = stats && (stats.link_bytes * BITS_A_BYTE) / (facts.baud * stats.time);
  return figures([
    exits == null
      ? absent("Exits", "heartbeat")
      : ["Exits", number(exits), time > 0 && `${significant(exits / time)} a second`],
    exits != null && Number.isFinite(modelled)
      ? [
          "Time in exits, modelled",
          percent(modelled),
          `at ${number(cost.ticks_an_exit)} ticks each`,
        ]
      : absent("Time in exits, modelled", facts.cpus ? "heartbeat" : "boot"),
    stats
      ? [
          "Sent on the link",
          bytes(stats.link_bytes),
          Number.isFinite(linkShare) && `${percent(linkShare)} of its capacity`,
        ]
      : absent("Sent on the link", "stats"),
    stats
      ? ["Pool used, at most", bytes(cost.pool_peak), `of ${bytes(stats.pool_size)}`]
      : absent("Pool used, at most", "stats"),
    facts.reserved == null
      ? absent("Memory reserved", "boot")
      : ["Memory reserved", bytes(facts.reserved + (facts.annexed ?? 0)), "with the pool"],
  ]);
}

// Returns what redraws it for a new view.
function drawCost(detail) {
  const { cost, series } = detail;
  const { time = [], pool } = series.stats;
  const levels = time.map((until, index) => ({
    since: time[index - 1] ?? Math.max(state.boot.start, until - 10),
    until,
    value: pool[index],
  }));
  const chart = timeChart("Cost over time", [
    levelLane(
      "Exits",
      "blue",
      (rate) => `${significant(rate)} a second`,
      rates(series.heartbeats, "exits"),
    ),
    levelLane("Link", "teal", (rate) => `${bytes(rate)} a second`, rates(series.stats, "link")),
    levelLane("Pool used", "orange", bytes, levels),
  ]);
  const half = Math.ceil(cost.reasons.length / 2);
  const reasons = barList(cost.reasons, "blue", number);
  const second = el("table.bars", el("tbody", [...reasons.rows].slice(half)));
  fill(
    byId("cost"),
    heading(
      "The hypervisor's cost",
      cost.time != null && `counted from the boot until ${moment(cost.time, 1)}`,
    ),
    costFigures(detail),
    chart.element,
    half > 0 && [
      el("h3", `Exits by reason, until ${moment(cost.stats.time, 1)}`),
      el("div.columns.reasons", reasons, second),
    ],
    note(
      "The time in exits is modelled, not measured. It is a share of all CPUs' time, busy or idle, and leaves out ",
      "the hypervisor's own instructions, EPT walks, caches and TLBs.",
    ),
  );
  return chart.draw;
}
