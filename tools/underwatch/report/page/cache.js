// What entered and left the guest's cache, and what more memory would have saved.

const CURVE = { height: 210, left: 42, right: 14, top: 10, bottom: 38 };
const CACHE_DOUBTS = new Map([
  ["journal", "writes to a journal count as promotions"],
  ["liveness", "deleted data can count as evicted"],
]);

const offNote = (name) =>
  el("p.blind", code(name), " was off. Record with ", code(`--enable ${name}`), ".");

function drawCurve(svg, { points, extra_mib: extra }) {
  const { width } = svg.node().getBoundingClientRect();
  if (!width) return;
  const last = points.at(-1)[0] * 1.1;
  const x = d3.scaleLinear([0, last], [CURVE.left, width - CURVE.right]);
  const y = d3.scaleLinear([0, 1], [CURVE.height - CURVE.bottom, CURVE.top]);
  const line = [...points, [last, 0]].map(([mib, share]) => [x(mib), y(share)]);
  const ticks = x.ticks(width / 90).filter(Number.isInteger);
  svg.selectAll("*").remove();
  svg
    .append("g")
    .attr("class", "axis")
    .attr("transform", `translate(0,${y(0)})`)
    .call(d3.axisBottom(x).tickValues(ticks).tickFormat(number).tickSizeOuter(0));
  svg
    .append("g")
    .attr("class", "axis")
    .attr("transform", `translate(${x(0)},0)`)
    .call(d3.axisLeft(y).ticks(4, "%").tickSizeOuter(0));
  svg
    .append("text")
    .attr("class", "muted")
    .attr("x", x(last / 2))
    .attr("y", CURVE.height - 4)
    .attr("text-anchor", "middle")
    .text("More memory, MiB");
  svg
    .append("path")
    .attr("class", "area teal")
    .attr(
      "d",
      d3
        .area()
        .y0(y(0))
        .y1((point) => point[1])(line),
    );
  svg.append("path").attr("class", "line teal").attr("d", d3.line()(line));
  if (extra) {
    svg
      .append("path")
      .attr("class", "knee")
      .attr("d", `M${x(extra)},${y(0)}V${y(1)}`);
    const isLeft = extra < last / 2;
    svg
      .append("text")
      .attr("x", x(extra) + (isLeft ? 5 : -5))
      .attr("y", y(1) + 10)
      .attr("text-anchor", isLeft ? "start" : "end")
      .text(`${number(extra)} MiB`);
  }
  svg.node().onpointermove = (event) => {
    const pointed = x.invert(event.clientX - svg.node().getBoundingClientRect().left);
    const [mib, share] =
      points[
        d3.scan(points, (one, other) => Math.abs(one[0] - pointed) - Math.abs(other[0] - pointed))
      ];
    showTooltip(event, [
      `With ${number(mib)} MiB more, ${percent(share)} of the repeated reads remain`,
    ]);
  };
  svg.node().onpointerleave = (event) => showTooltip(event, null);
}

function cacheNotes({ curve, volumes }) {
  const doubts = volumes
    .filter((volume) => volume.unknown)
    .map(({ device, sector, unknown }) => {
      const words = unknown.split(",").map((name) => CACHE_DOUBTS.get(name) ?? name);
      return el("div", `Device ${device}, from sector ${number(sector)}: ${listed(words)}.`);
    });
  return [
    note(
      "The curve assumes that the guest evicts what it used least recently, and starts over at a rollback. ",
      curve.sample > 1
        ? `It is estimated from one page in ${curve.sample}`
        : "It follows every page",
      curve.stopped_at == null ? "." : `, and only until ${moment(curve.stopped_at)}.`,
      (curve.sample > 1 || curve.stopped_at != null) && [
        " ",
        code("underwatch working-set LOG"),
        " follows them all.",
      ],
    ),
    doubts.length > 0 &&
      el(
        "details.note",
        el("summary", `Less is known of ${counted(doubts.length, "partition")}`),
        doubts,
      ),
  ];
}

// Returns what redraws it for a new width.
function drawCache({ cache }) {
  const section = byId("cache");
  const title = heading("Cache", "the guest's own, as seen from below");
  if (!cache) {
    const quiet = wasAlways("cache", "on")
      ? "No page entered or left it."
      : "The log tells of no page, and the service was not known to be on throughout.";
    fill(section, title, wasAlways("cache", "off") ? offNote("cache") : el("p.muted", quiet));
    return () => {};
  }
  const { curve, promoted, evicted } = cache;
  const size = (pages) => bytes(pages * PAGE_SIZE);
  const amount = (name, parts) => {
    const pages = d3.sum(parts, ([, count]) => count);
    return [name, size(pages), counted(pages, "page")];
  };
  const about = curve.sample > 1 ? "about " : "";
  const svg = d3
    .create("svg")
    .attr("class", "curve")
    .attr("height", CURVE.height)
    .attr("role", "img")
    .attr("aria-label", "Miss-ratio curve");
  fill(
    section,
    title,
    !wasAlways("cache", "on") &&
      el("p.blind", "These figures cover only the time in which ", code("cache"), " was on."),
    figures([
      amount("Promoted", promoted),
      amount("Evicted", evicted),
      [
        "Read again after eviction",
        about + size(curve.misses),
        `${about}${counted(curve.misses, "page")}`,
      ],
      curve.extra_mib
        ? ["More memory needed", `${about}${number(curve.extra_mib)} MiB`, "to end the thrashing"]
        : ["More memory needed", "none", "no thrashing was seen"],
    ]),
    el(
      "div.columns",
      el(
        "div",
        el("h3", "Miss-ratio curve: repeated reads that would remain"),
        curve.misses
          ? svg.node()
          : el("p.muted", "No evicted page was seen to be read again, so there is no curve."),
      ),
      el(
        "div",
        promoted.length > 0 && [
          el("h3", "Promotions, by the request that brought them"),
          barList(promoted, "teal", size),
        ],
        evicted.length > 0 && [
          el("h3", "Evictions, by what the frame was used for next"),
          barList(evicted, "orange", size),
        ],
      ),
    ),
    cacheNotes(cache),
  );
  return () => curve.misses && drawCurve(svg, curve);
}
