// What needs a person, over all machines and boots.

const VIEWS = new Map([
  ["report", "the guest's own process list"],
  ["tasks", "the kernel's task list"],
]);

function panicCard({ panics }) {
  const rows = panics.rows.map((panic) => {
    const lines = panic.backtrace.map(
      ([offset, name, source]) => `${offset}  ${name || "?"}  ${source}`,
    );
    const trace =
      lines.length > 0 && el("details", el("summary", "Backtrace"), el("pre", lines.join("\n")));
    return findingRow(panic, guestText(panic.reason), trace);
  });
  const aside = "the hypervisor met a fault of its own and stopped";
  return (
    panics.total > 0 &&
    card("red", counted(panics.total, "panic"), aside, rows, unlisted(panics, "panic"))
  );
}

function identifiedRow(found) {
  const views = found.missing_from.map((view) => VIEWS.get(view) ?? view);
  const who =
    found.exe || found.name
      ? el("strong", guestText(found.exe || found.name))
      : `Address space ${found.space}`;
  const verdict = views.length
    ? ` is missing from ${listed(views)}.`
    : " accounts for the CPU time that the guest does not report.";
  const evidence = pairs([
    ["pid", found.pid],
    ["ppid", found.ppid],
    ["uid", found.uid],
    ["name", found.name && guestText(found.name)],
    ["space", processLink(found, "space", found.space)],
    ["method", found.methods.join(", ")],
    ["slope", found.slope?.toFixed(2)],
    ["p", found.p_value != null && pValue(found.p_value)],
    ["censuses", found.samples],
    ["CPU", found.cpu_time != null && duration(found.cpu_time)],
  ]);
  const basis = views.length
    ? "Rests on the guest kernel's structures, which a hostile kernel can falsify."
    : "Uses no knowledge of the guest's kernel.";
  return findingRow(found, el("div", who, verdict), evidence, el("div.basis", basis));
}

function detectedRow(found) {
  const evidence = pairs([
    ["p", pValue(found.p_value)],
    ["censuses", found.samples],
    ["method", "counting"],
    ["found", found.times > 1 && `${number(found.times)} times`],
  ]);
  const verdict = `The hypervisor counts ${counted(found.count, "address space")} more than the guest reports.`;
  return findingRow(
    found,
    el("div", verdict),
    evidence,
    el("div.basis", "Uses no knowledge of the guest's kernel."),
  );
}

function hiddenCard({ hidden }) {
  const { identified, detected, unjudged, count } = hidden;
  const advice = [
    "The counts of processes keep differing, and the log has no verdict. Run ",
    code("underwatch hidden LOG"),
    ".",
  ];
  const rows = [
    ...identified.rows.map(identifiedRow),
    ...detected.rows.map(detectedRow),
    ...unjudged.rows.map((found) => findingRow(found, advice)),
  ];
  const title = count
    ? counted(count, "hidden process", "hidden processes")
    : "A process may be hidden";
  const notes = [unlisted(identified, "hidden_identified"), unlisted(detected, "hidden_detected")];
  return rows.length > 0 && card("red", title, "", rows, notes);
}

function alertCard(group) {
  const rows = group.rows.map((alert) => {
    const value = (name, text) =>
      name === "pid" && /^\d+$/.test(text) ? processLink(alert, name, text) : guestText(text);
    const repeats =
      alert.count > 1 &&
      el("span.tag", `${number(alert.count)} times, until ${moment(alert.last_time)}`);
    return findingRow(
      alert,
      el("bdi", alert.detail),
      " ",
      pairs(alert.fields.map(([name, text]) => [name, value(name, text)])),
      repeats,
    );
  });
  const title = [counted(group.count, "alert"), ": ", guestText(group.kind)];
  const aside = `${group.severity} severity${group.machines > 1 ? `, on ${counted(group.machines, "machine")}` : ""}`;
  const rest = group.count - d3.sum(group.rows, (alert) => alert.count);
  const colour = ["high", "critical"].includes(group.severity) ? "red" : "amber";
  return card(
    colour,
    title,
    aside,
    rows,
    omission(rest, (count) => `${number(count)} more of this kind`, "alert"),
  );
}

function lossCard({ lost }) {
  const rows = lost.rows.map((loss) =>
    findingRow(
      loss,
      `${counted(loss.count, "event")} dropped by ${loss.reason}`,
      `, ${loss.process_events ? number(loss.process_events) : "none"} of them about processes`,
      loss.last_time > loss.time && `, until ${moment(loss.last_time)}`,
      ".",
    ),
  );
  const advice = note(
    "The figures below are too low by what was lost. Record with ",
    code("--lossless"),
    " or a faster link.",
  );
  return (
    lost.total > 0 &&
    card("amber", `${counted(lost.count, "event")} lost`, "", rows, unlisted(lost, "lost"), advice)
  );
}

function noticeCard(colour, title, { total, rows }) {
  const more = total > rows.length && note(`And ${number(total - rows.length)} more.`);
  return (
    total > 0 &&
    card(
      colour,
      title,
      counted(total, "warning"),
      rows.map((text) => el("div.notice", guestText(text))),
      more,
    )
  );
}

function verdict({ panics, hidden, alerts, lost, notices, totals, since, until }) {
  if (!totals.events)
    return (since ?? until) == null
      ? "The log holds no events."
      : "No events fall between these times.";
  const found = present([
    panics.total > 0 && counted(panics.total, "panic"),
    hidden.count > 0 && counted(hidden.count, "hidden process", "hidden processes"),
    !hidden.count && hidden.unjudged.total > 0 && "Signs of a hidden process",
    alerts.count > 0 && counted(alerts.count, "alert"),
  ]);
  const gaps = present([
    lost.total > 0 && `${counted(lost.count, "event was", "events were")} lost.`,
    notices.damage.total > 0 && "The log is damaged or incomplete.",
  ]);
  const sentence = listed(found.map((words, index) => (index ? words.toLowerCase() : words)));
  return [
    found.length ? el("strong.red", `${sentence}.`) : el("strong", "Nothing was found."),
    " ",
    gaps.length ? el("span.amber", gaps.join(" ")) : "No events were lost.",
  ];
}

function drawFindings() {
  const { alerts, notices } = report;
  fill(
    byId("findings"),
    heading("Findings"),
    el("p.verdict", verdict(report)),
    panicCard(report),
    hiddenCard(report),
    alerts.groups.map(alertCard),
    omission(
      alerts.kinds - alerts.groups.length,
      (count) => `${number(count)} more kinds of alert`,
      "alert",
    ),
    lossCard(report),
    noticeCard("amber", "Damage to the log", notices.damage),
    noticeCard("grey", "From reading the log", notices.other),
    blindSpots(),
  );
}
