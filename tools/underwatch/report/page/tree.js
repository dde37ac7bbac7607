// The table of processes.

const TREE_ROWS = 200; // at a time
const DEEPEST_INDENT = 14;
const largest = (value) => (one, other) => (value(other) ?? -1) - (value(one) ?? -1) || 0;
const ORDERS = new Map([
  ["Started", (one, other) => one.since - other.since],
  ["Lasted", largest((process) => (process.isGroup ? null : process.until - process.since))],
  ["CPU", largest((process) => process.cpu_time)],
  ["Disk", largest((process) => process.disk)],
]);

function processDetails(process) {
  const show = () => showSpan(state.boot.id, process.since, process.until);
  const facts = pairs([
    ["exe", process.exe && guestText(process.exe)],
    ["name", process.name && guestText(process.name)],
    ["pid", process.pid],
    ["ppid", process.ppid],
    ["uid", process.uid],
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

function drawTree(summary, tree) {
  const section = byId("processes");
  if (!tree.processes.length) {
    const why = wasAlways("processes", "off")
      ? offNote("processes")
      : el("p.muted", "The log tells of no process.");
    changes.on("search", null);
    return fill(section, heading("Processes"), why);
  }
  const search = attributed(el("input"), {
    type: "search",
    "aria-label": "Search processes",
    placeholder: "Search: part of a command, pid:7, uid:0, space:12",
  });
  const status = el("output.muted");
  const body = el("tbody");
  const more = el("div");
  const named = withAncestors(
    tree.processes.filter((process) => process.isNamed).map((process) => process.above),
  );
  const isSmall = tree.processes.length <= TREE_ROWS;
  const opensAtFirst = (node) => named.has(node) || (node.isGroup ? node.place < 2 : isSmall);
  const toggled = new Map();
  let [order, limit, rows, current] = ["Started", TREE_ROWS, [], null];
  let isOpen;

  function draw(takesFocus = false) {
    const matches = matcher(search.value);
    const found = new Set(matches ? tree.processes.filter(matches) : []);
    const kept = withAncestors(found);
    isOpen = (node) => toggled.get(node) ?? (matches ? true : opensAtFirst(node));
    const all = visibleRows(
      tree.root,
      (node) => !matches || kept.has(node),
      isOpen,
      ORDERS.get(order),
    );
    rows = all.slice(0, limit);
    fill(
      body,
      rows.map((row) =>
        treeRow(row, {
          isOpen: isOpen(row.node),
          isContext: Boolean(matches) && !found.has(row.node),
        }),
      ),
    );
    status.textContent = matches
      ? `${counted(found.size, "match", "matches")} of ${number(tree.processes.length)}`
      : "";
    const extend = () => {
      [current, limit] = [all[limit].node, limit + 5 * TREE_ROWS];
      draw(true);
    };
    fill(
      more,
      all.length > limit &&
        button(
          "button.link.more",
          `Show more of the other ${number(all.length - limit)} rows`,
          extend,
        ),
    );
    const focus =
      body.children[
        Math.max(
          0,
          rows.findIndex((row) => row.node === current),
        )
      ];
    if (focus) focus.tabIndex = 0;
    if (takesFocus) focus.focus();
    for (const title of titles)
      attributed(title, {
        "aria-sort":
          title.textContent !== order ? "none" : order === "Started" ? "ascending" : "descending",
      });
  }

  function act(index, key) {
    const { node, childCount } = rows[index];
    const steps = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: rows.length - 1 };
    current = node;
    if (key in steps) current = rows[steps[key]]?.node ?? node;
    else if (key === "ArrowRight") toggled.set(node, true);
    else if (key === "ArrowLeft" && !(childCount && isOpen(node)))
      current = node.above === tree.root ? node : node.above;
    else if (key === "ArrowLeft" || key === " " || node.isGroup) toggled.set(node, !isOpen(node));
    else node.showsDetails = !node.showsDetails;
    draw(true);
  }
  body.addEventListener("keydown", (event) => {
    if (!event.target.matches("tr") || !/^(Arrow.+|Home|End|Enter| )$/.test(event.key)) return;
    event.preventDefault();
    act(event.target.sectionRowIndex, event.key);
  });
  body.addEventListener("click", ({ target }) => {
    if (target.closest(".details") || !target.closest("tr") || !getSelection().isCollapsed) return;
    act(target.closest("tr").sectionRowIndex, target.matches(".twisty") ? " " : "Enter");
  });

  function restart() {
    toggled.clear();
    limit = TREE_ROWS;
    draw();
  }
  search.addEventListener("input", restart);
  changes.on("search", (query) => {
    search.value = query;
    for (const process of tree.processes.filter(matcher(query)).slice(0, 3))
      process.showsDetails = true;
    restart();
    search.focus({ preventScroll: true });
  });

  const filters = ["hidden", "alert", "undone"].map((tag) => {
    const count = tree.processes.filter(({ tags }) => tags.has(tag)).length;
    const toggle = () => {
      search.value = search.value === `is:${tag}` ? "" : `is:${tag}`;
      restart();
    };
    return count > 0 && button("button", [tag, " ", el("span.muted", number(count))], toggle);
  });
  const sortBy = (name) => {
    order = name;
    draw();
  };
  const titles = [...ORDERS.keys()].map((name) =>
    el(
      "th.number",
      button("button.link", name, () => sortBy(name)),
    ),
  );
  const head = el(
    "thead",
    el(
      "tr",
      el("th", tree.hasNames ? "Command" : "Address space"),
      el("th.number", tree.hasNames && "pid"),
      titles,
    ),
  );
  const execs = wasAlways("names", "off") ? "" : `, ${counted(summary.execs, "exec")}`;
  fill(
    section,
    heading("Processes", `${counted(summary.spaces, "address space")} started${execs}`),
    treeNotes(summary, tree),
    el("div.toolbar", search, el("span.buttons", filters), status),
    el(
      "div.tree-frame",
      attributed(el("table.tree", head, body), { role: "treegrid", "aria-label": "Processes" }),
      more,
    ),
    note(
      tree.hasNames && "Pids, commands and parents rest on the guest kernel's structures. ",
      "CPU time is known once a space has ended.",
    ),
  );
  draw();
}
