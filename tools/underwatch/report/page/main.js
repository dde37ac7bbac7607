// Draws the page, and again what a change of boot, view or width touches.

let viewDrawers = [];
let widthDrawers = [];
let isDue = false;

function showOnly(selector, isShown) {
  for (const element of document.querySelectorAll(selector)) element.hidden = !isShown;
}

function drawBoot() {
  const { detail } = state.boot;
  drawPicker();
  showOnly(".of-boot", detail);
  showOnly("#left-out", !detail);
  [viewDrawers, widthDrawers] = [[], []];
  if (!detail) return drawLeftOut();
  const tree = buildTree(detail.processes);
  drawTree(detail.processes, tree);
  viewDrawers = [drawTimeline(detail, tree), drawCost(detail)];
  widthDrawers = [...viewDrawers, drawCache(detail)];
  for (const draw of widthDrawers) draw();
}

// A wheel sends many events for each frame.
function drawViewSoon() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const draw of viewDrawers) draw();
  });
}

function start() {
  drawHeader();
  drawFindings();
  showOnly(".of-boot, .of-any", report.boots.length);
  if (!report.boots.length) return;
  drawBoots();
  changes.on("boot", drawBoot).on("view", drawViewSoon);
  pickBoot(report.first_boot);
  addEventListener("resize", () => widthDrawers.forEach((draw) => draw()));
}

start();
