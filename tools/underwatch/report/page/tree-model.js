// The processes of a boot as a tree, and the search in it.

const MOST_GROUPS = 8;
const TAG_WORDS = [
  ["hidden", "hidden", "red"],
  ["alert", "alert", "red"],
  ["undone", "undone", "undone"],
  ["replaces", "same pid", "plain"],
];

const processTags = ({ tags, compartment }) => [
  ...TAG_WORDS.filter(([tag]) => tags.has(tag)).map(([, word, colour]) =>
    el(`span.tag.${colour}`, word),
  ),
  compartment && el("span.tag.plain", "in ", guestText(compartment)),
];

function lifetime({ born, died, since, until }) {
  return born != null && died != null
    ? duration(died - born)
    : `≥ ${duration(Math.max(0, until - since))}`;
}

function newProcess(columns, row) {
  const process = Object.fromEntries(columns.map((column, index) => [column, row[index]]));
  process.tags = new Set(process.tags.split(" "));
  process.since = process.born ?? state.boot.start;
  // Turning the service off ends what is known of a space, with no exit.
  const blind = serviceSpans("processes").find(
    (span) => span.state === "off" && span.since > process.since,
  );
  process.until = process.died ?? blind?.since ?? state.boot.stop;
  process.label = process.command || process.exe || process.name || `space ${process.space}`;
  process.isNamed = process.tags.has("hidden") || process.tags.has("alert");
  process.text = [process.label, process.exe, process.name, process.pid, process.compartment]
    .join("\n")
    .toLowerCase();
  process.children = [];
  return process;
}

// For the processes whose parent has no row: a group for each of the commonest, and one for the rest.
function groupOrphans(orphans, isComplete) {
  const why = isComplete ? "exec was not seen" : "exec was not seen, or is left out";
  const group = (label, remark, place, children) => ({
    isGroup: true,
    label,
    remark,
    place,
    children,
    since: children[0]?.since,
  });
  const families = d3
    .nest()
    .key((process) => process.ppid)
    .entries(orphans.filter((process) => process.ppid != null));
  families.sort((one, other) => other.values.length - one.values.length);
  const others = families.slice(MOST_GROUPS).flatMap((family) => family.values);
  return [
    ...families
      .slice(0, MOST_GROUPS)
      .map(({ key, values }) => group(`pid ${key}`, `its ${why}`, 0, values)),
    group("Other parents", `their ${why}`, 1, others),
    group(
      "Address spaces with no exec",
      "forks, and what ran while names was not armed",
      2,
      orphans.filter((process) => process.ppid == null),
    ),
  ].filter(({ children }) => children.length);
}

function buildTree({ columns, rows, shown, total }) {
  const processes = rows.map((row) => newProcess(columns, row));
  const bySpace = new Map(processes.map((process) => [process.space, process]));
  const hasNames = processes.some((process) => process.command != null);
  for (const process of processes) bySpace.get(process.parent)?.children.push(process);
  const orphans = processes.filter((process) => !bySpace.has(process.parent));
  const root = { children: hasNames ? groupOrphans(orphans, shown === total) : orphans };
  for (const node of new Set([root, ...root.children, ...processes])) {
    for (const child of node.children) child.above = node;
  }
  return { root, processes, hasNames };
}

// Every word must match. "pid:7", "ppid:7", "uid:0" and "space:7" match that number alone,
// and "is:hidden" a tag.
function matcher(query) {
  const tests = query
    .toLowerCase()
    .split(/\s+/)
    .filter(Boolean)
    .map((word) => {
      if (word.startsWith("is:")) return (process) => process.tags.has(word.slice(3));
      const [, field, value] = word.match(/^(pid|ppid|uid|space):(-?\d+)$/) ?? [];
      if (!field) return (process) => process.text.includes(word);
      return (process) =>
        process[field] === Number(value) || (field === "space" && process.fork === Number(value));
    });
  return tests.length ? (process) => tests.every((test) => test(process)) : null;
}

function withAncestors(processes) {
  const all = new Set();
  for (let node of processes) for (; node && !all.has(node); node = node.above) all.add(node);
  return all;
}

// A stack, since a chain of execs can be deeper than recursion may go.
function visibleRows(root, isKept, isOpen, order) {
  const rows = [];
  const stack = [{ node: root, depth: -1 }];
  while (stack.length) {
    const { node, depth } = stack.pop();
    const children = node.children.filter(isKept);
    if (node !== root) rows.push({ node, depth, childCount: children.length });
    if (node !== root && !isOpen(node)) continue;
    children.sort((one, other) => (one.place ?? 0) - (other.place ?? 0) || order(one, other));
    for (const child of children.reverse()) stack.push({ node: child, depth: depth + 1 });
  }
  return rows;
}
