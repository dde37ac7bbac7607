// The table of processes.

const TREE_ROWS = 200; // at a time
const largest = (value) => (one, other) => (value(other) ?? -1) - (value(one) ?? -1) || 0;
const ORDERS = new Map([
  ["Started", (one, other) => one.since - other.since],
  ["Lasted", largest((process) => (process.isGroup ? null : process.until - process.since))],
  ["CPU", largest((process) => process.cpu_time)],
  ["Disk", largest((process) => process.disk)],
]);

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
