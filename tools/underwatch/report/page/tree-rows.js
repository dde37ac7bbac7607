// A row of the table of processes, and what the table says of itself.

const DEEPEST_INDENT = 14;

function processDetails(process) {
  const show = () => showSpan(state.boot.id, process.since, process.until);
  const facts = pairs([
    ["exe", process.exe && guestText(process.exe)],
    ["name", process.name && guestText(process.name)],
    ["pid", process.pid],
    ["ppid", process.ppid],
    ["uid", process.uid],
    ["compartment", process.compartment && guestText(process.compartment)],
    [
      "space",
      process.fork == null
        ? process.space
        : `${process.space}, and ${process.fork} before the exec`,
    ],
    ["started", process.born == null ? "not seen" : moment(process.born, 6)],
    ["ended", process.died == null ? "not seen" : moment(process.died, 6)],
    ["CPU", process.cpu_time != null && duration(process.cpu_time)],
    ["disk", process.disk != null && bytes(process.disk)],
  ]);
  const cut =
    process.tags.has("truncated") && el("span.muted", " (the hypervisor cut the arguments)");
  return el(
    "div.details",
    process.command && el("div", guestText(process.command), cut),
    facts,
    button("button.link", "Show on the timeline", show),
  );
}

function treeRow({ node, depth, childCount }, { isOpen, isContext }) {
  const twisty = el("span.twisty", childCount > 0 && (isOpen ? "▾" : "▸"));
  const count = childCount > 0 && !isOpen && el("span.tag", number(childCount));
  const name = node.isGroup
    ? el(
        "div.name",
        twisty,
        el("span.label", el("b", node.label), el("span.muted", `: ${node.remark}`)),
        count,
      )
    : el("div.name", twisty, el("span.label", guestText(node.label)), processTags(node), count);
  name.style.paddingLeft = `${Math.min(depth, DEEPEST_INDENT) * 14}px`;
  const diskWords = () => (node.disk ? bytes(node.disk) : wasAlways("disk", "off") ? "off" : "");
  const cells = node.isGroup
    ? Array(5).fill("")
    : [node.pid ?? "", moment(node.born), lifetime(node), duration(node.cpu_time), diskWords()];
  const first = el("td", name, node.showsDetails && processDetails(node));
  const row = el(
    "tr",
    first,
    cells.map((cell) => el("td.number", cell)),
  );
  row.classList.toggle("context", isContext);
  row.classList.toggle("was-undone", Boolean(node.tags?.has("undone")));
  if (childCount) attributed(row, { "aria-expanded": isOpen });
  return attributed(row, { "aria-level": depth + 1, tabindex: -1 });
}

function treeNotes({ total, shown }, { hasNames }) {
  const why = wasAlways("names", "off")
    ? [
        code("names"),
        " was off, so these are bare address spaces, with no pid, command or parent. Record with ",
        code("--enable names"),
        " for a tree.",
      ]
    : ["The log has no exec, so these are bare address spaces, with no pid, command or parent."];
  return [
    !hasNames && el("p.blind", why),
    hasNames &&
      !wasAlways("names", "on") &&
      el(
        "p.blind",
        code("names"),
        " was not known to be on throughout, so some execs may be missing.",
      ),
    shown < total &&
      el(
        "p.blind",
        `Only ${number(shown)} of ${number(total)} are here, and can be searched: those that findings name, the longest, the busiest and the rarest, with their ancestors. `,
        "For the rest use ",
        code("--since"),
        " and ",
        code("--until"),
        ", or ",
        code(`underwatch query LOG "from ${hasNames ? "process_exec" : "process_start"}"`),
        ".",
      ),
  ];
}
