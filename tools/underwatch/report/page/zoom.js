// Moves the view of time, which all charts share, by wheel, drag, keys and buttons.

const LEAST_DRAG = 5; // pixels

function zoomBy(factor, centre = d3.mean(state.view)) {
  const [since, until] = state.view;
  setView(centre - (centre - since) * factor, centre + (until - centre) * factor);
}

function panBy(share) {
  const [since, until] = state.view;
  const step = (until - since) * share;
  setView(since + step, until + step);
}

const resetView = () => setView(...wholeBoot());

function isWholeBoot() {
  const [first, last] = wholeBoot();
  return state.view[1] - state.view[0] >= (last - first) * (1 - 1e-9);
}

const ZOOM_KEYS = new Map([
  ["+", () => zoomBy(0.5)],
  ["=", () => zoomBy(0.5)],
  ["-", () => zoomBy(2)],
  ["0", resetView],
  ["ArrowLeft", () => panBy(-0.2)],
  ["ArrowRight", () => panBy(0.2)],
]);

function zoomButtons() {
  return el(
    "span.buttons",
    button("button", "←", () => panBy(-0.5), "Earlier"),
    button("button", "→", () => panBy(0.5), "Later"),
    button("button", "+", () => zoomBy(0.5), "Zoom in"),
    button("button", "−", () => zoomBy(2), "Zoom out"),
    button("button", "Whole boot", resetView),
  );
}

// `plotBox` gives the place on the screen of the part of the chart that shows time.
function makeZoomable(chart, plotBox) {
  const timeAt = (clientX) => {
    const { left, right } = plotBox();
    return d3.scaleLinear([left, right], state.view).clamp(true)(clientX);
  };
  const isOnPlot = (event) => event.target.closest("svg") !== null;

  chart.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !ZOOM_KEYS.has(event.key)) return;
    event.preventDefault();
    ZOOM_KEYS.get(event.key)();
  });

  const onWheel = (event) => {
    const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const pans = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // With nothing left to zoom out of, the wheel scrolls the page past the chart.
    if (!isOnPlot(event) || (!pans && event.deltaY > 0 && isWholeBoot())) return;
    event.preventDefault();
    if (pans) panBy(((event.deltaX || event.deltaY) * pixels) / plotBox().width);
    else zoomBy(2 ** ((event.deltaY * pixels) / 250), timeAt(event.clientX));
  };
  chart.addEventListener("wheel", onWheel, { passive: false });
  chart.addEventListener("dblclick", resetView);

  const selection = attributed(el("div.selection"), { hidden: "" });
  chart.append(selection);
  let anchor = null;
  const end = () => {
    anchor = null;
    selection.hidden = true;
  };
  chart.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && isOnPlot(event)) anchor = event.clientX;
  });
  chart.addEventListener("pointermove", (event) => {
    if (!event.buttons) end();
    if (anchor === null || (selection.hidden && Math.abs(event.clientX - anchor) < LEAST_DRAG))
      return;
    chart.setPointerCapture(event.pointerId);
    const { left, right } = plotBox();
    const [from, to] = d3.extent([anchor, Math.max(left, Math.min(event.clientX, right))]);
    selection.hidden = false;
    selection.style.left = `${from - chart.getBoundingClientRect().left}px`;
    selection.style.width = `${to - from}px`;
  });
  chart.addEventListener("pointerup", (event) => {
    if (!selection.hidden) setView(...d3.extent([timeAt(anchor), timeAt(event.clientX)]));
    end();
  });
  chart.addEventListener("pointercancel", end);
}
