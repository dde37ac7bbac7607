// A bar for the life of each process. The longest in view lie on top, so parents are above children.

const BAR_ROW = 17;
const BAR_ROWS = 8;
const MOST_STEADY = 4; // More that span the whole view share one bar.

function processColour({ tags }) {
  return tags.has("hidden")
    ? "hidden"
    : tags.has("alert")
      ? "accused"
      : tags.has("undone")
        ? "undone"
        : "plain";
}

function processLines(process) {
  const facts = pairs([
    ["pid", process.pid],
    ["space", process.space],
    ["from", moment(process.born)],
    ["for", lifetime(process)],
    ["CPU", process.cpu_time != null && duration(process.cpu_time)],
  ]);
  return [el("span", guestText(fitted(process.label, 900)), processTags(process)), facts];
}

function packBars(processes, x) {
  const width = Math.floor(x.range()[1]);
  const rows = d3.range(BAR_ROWS).map(() => new Uint8Array(width + 4));
  const bars = [];
  for (const process of processes) {
    const left = Math.max(0, Math.round(x(process.since)));
    const right = Math.max(left + 2, Math.min(width, Math.round(x(process.until))));
    const free = rows.findIndex((taken) => !taken.subarray(left, right).includes(1));
    if (free < 0 && !process.isNamed) continue;
    const row = free < 0 ? BAR_ROWS - 1 : free; // One that a finding names is drawn even over another.
    rows[row].fill(1, left, right);
    bars.push({ process, left, right, row });
  }
  return bars;
}

function processLane(tree) {
  const length = (process) => process.until - process.since;
  const byLength = [...tree.processes].sort((one, other) => length(other) - length(one));

  function draw(group, x) {
    const since = Math.max(state.view[0], state.boot.start);
    const until = Math.min(state.view[1], state.boot.stop);
    const visible = byLength.filter((process) => isInView(process.since, process.until));
    const overlap = (process) => Math.min(process.until, until) - Math.max(process.since, since);
    const isSteady = (process) => !process.isNamed && overlap(process) > (until - since) * 0.95;
    const steady = visible.filter(isSteady);
    const isJoined = steady.length > MOST_STEADY;
    const crowd = {
      since,
      until,
      tags: new Set(),
      label: `${number(steady.length)} processes that lived all or nearly all this time`,
    };
    const wanted = isJoined ? [crowd, ...visible.filter((process) => !isSteady(process))] : visible;
    const bars = packBars(wanted, x);
    for (const { process, left, right, row } of bars) {
      const bar = group
        .append("g")
        .attr("class", `life ${process === crowd ? "crowd" : processColour(process)}`);
      const top = 4 + row * BAR_ROW;
      bar
        .append("rect")
        .attr("x", left)
        .attr("y", top)
        .attr("width", Math.max(1.5, right - left - 1))
        .attr("height", BAR_ROW - 2)
        .attr("rx", 2);
      if (right - left < 30) continue;
      const label = process.tags.has("hidden") ? `hidden: ${process.label}` : process.label;
      bar
        .append("text")
        .attr("x", left + 4)
        .attr("y", top + 11.5)
        .text(fitted(label, right - left - 9));
    }

    const at = (left, top) => {
      const row = Math.floor((top - 3) / BAR_ROW);
      const found = bars.findLast(
        (bar) => bar.row === row && bar.left - 1 <= left && left <= bar.right + 1,
      )?.process;
      if (found === crowd)
        return {
          lines: [
            crowd.label,
            ...steady.slice(0, 8).map(({ label }) => guestText(fitted(label, 300))),
          ],
        };
      return (
        found && {
          lines: processLines(found),
          action: () => showProcesses(state.boot.id, `space:${found.space}`),
        }
      );
    };
    const has = (colour) => visible.some((process) => processColour(process) === colour);
    const { total, shown } = state.boot.detail.processes;
    const legend = [
      has("hidden") && key("red", "hidden"),
      has("accused") && key("accused", "in an alert"),
      has("undone") && key("violet", "undone"),
      shown < total && el("div", `${number(shown)} of ${number(total)} are here`),
      bars.length < wanted.length &&
        el("div", `zoom in for ${number(wanted.length - bars.length)} more`),
    ];
    return { at, legend };
  }
  return {
    title: "Processes",
    service: "processes",
    isEmpty: !tree.processes.length,
    height: 6 + BAR_ROWS * BAR_ROW,
    draw,
  };
}
