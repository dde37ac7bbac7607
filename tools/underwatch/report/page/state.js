// The report's data, and what the reader has chosen of it.

const report = JSON.parse(byId("content").textContent);
const bootsById = new Map(report.boots.map((boot) => [boot.id, boot]));
const hasManyBoots = report.totals.boots > 1;
const USES_CLOCK = report.boots.some((boot) => boot.stop >= 1000); // Such seconds are hard to picture.
const changes = d3.dispatch("boot", "view", "search");
const state = { boot: null, view: [0, 1] };

const NARROWEST_VIEW = 0.0005;

function wholeBoot() {
  const { start, stop } = state.boot;
  const margin = Math.max(stop - start, 0.1) * 0.008;
  return [Math.max(0, start - margin), stop + margin];
}

function pickBoot(id) {
  if (state.boot?.id === id) return;
  state.boot = bootsById.get(id);
  state.view = wholeBoot();
  changes.call("boot");
}

function setView(since, until) {
  const [first, last] = wholeBoot();
  const length = Math.min(Math.max(until - since, NARROWEST_VIEW), last - first);
  const start = Math.max(first, Math.min((since + until - length) / 2, last - length));
  state.view = [start, start + length];
  changes.call("view");
}

function showSpan(id, since, until = since) {
  pickBoot(id);
  if (!state.boot.detail) return byId("left-out").scrollIntoView();
  const margin = (until - since) / 4 || Math.min((state.boot.stop - state.boot.start) / 40, 30);
  setView(since - margin, until + margin);
  byId("timeline").scrollIntoView();
  byId("timeline").querySelector(".chart").focus({ preventScroll: true });
}

function showProcesses(id, query) {
  pickBoot(id);
  if (!state.boot.detail) return byId("left-out").scrollIntoView();
  changes.call("search", null, query);
  byId("processes").scrollIntoView();
}

const serviceSpans = (name) => state.boot.detail.services[name];
const wasAlways = (name, wanted) => serviceSpans(name).every((span) => span.state === wanted);

function wasUndone(id, since, until) {
  const spans = bootsById.get(id)?.detail?.undone ?? [];
  return spans.some((span) => span.count === 1 && span.since < since && until < span.until);
}
