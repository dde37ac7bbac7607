// What was not being looked for.

const SOUGHT = [
  ["hidden", "hidden processes"],
  ["integrity", "changes to the kernel"],
  ["probes", "breaches of guards and sandboxes"],
  ["processes", "starts and exits"],
  ["names", "names and commands"],
  ["disk", "disk requests"],
  ["cache", "the guest's cache"],
];

function blindSpots() {
  const { boots } = report.totals;
  if (!boots) return null;
  const share = (count) => (hasManyBoots ? ` in ${number(count)} of ${number(boots)} boots` : "");
  const groups = new Map();
  const add = (label, item) => groups.set(label, [...(groups.get(label) ?? []), item]);
  for (const [name, what] of SOUGHT) {
    const { on, off, partly, unknown } = report.coverage.find((service) => service.name === name);
    const item = [what, " (", code(name), ")"];
    if (on === boots && name !== "probes") add("On throughout", item);
    if (off) add(`Not looked for${off < boots ? share(off) : ""}`, item);
    if (partly) add(`Off for part of the time${share(partly)}`, item);
    if (unknown)
      add(`Not known to be on${share(unknown)}, since the boot's start was missed`, item);
  }
  const isBlind = (label) => !label.startsWith("On ");
  const lines = [...groups]
    .sort(([one], [other]) => isBlind(other) - isBlind(one))
    .map(([label, items]) => {
      const list = items.map((item, index) => [index > 0 && ", ", item]);
      return el(isBlind(label) ? "p.blind" : "p.muted", el("b", `${label}: `), list, ".");
    });
  const hadProbes = report.coverage.find((service) => service.name === "probes").off < boots;
  const doubt =
    "Guards and sandboxes give alerts only once armed, and a log does not tell whether any were.";
  return el("div.coverage", lines, hadProbes && el("p.muted", doubt));
}
