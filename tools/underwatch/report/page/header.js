// What the report is of.

function drawHeader() {
  const { totals, logs, since, until } = report;
  const only = report.boots[0];
  const subject =
    totals.machines === 1 ? machineName(only.machine) : counted(totals.machines, "machine");
  const name = totals.boots ? subject : "No events";
  document.title = `${name} · Underwatch report`;
  const facts = [
    totals.boots > 0 && wallSpan(totals.wall, totals.last_wall),
    totals.boots === 1 && `${duration(only.stop - only.start)} of guest time`,
    hasManyBoots && counted(totals.boots, "boot"),
    counted(totals.events, "event"),
    since != null && `only since ${since}`,
    until != null && `only until ${until}`,
  ];
  fill(
    byId("title"),
    el("p.product", "Underwatch report"),
    el("h1", el("bdi", name)),
    el("p.muted", present(facts).join(" · ")),
  );
  const more = logs.total - logs.rows.length;
  fill(
    byId("sources"),
    `Made by Underwatch ${report.version} from `,
    guestText(logs.rows.join(", ")),
    more > 0 && ` and ${counted(more, "other log")}`,
    ". Text that came from the guest is untrusted, and its control characters are spelt out.",
  );
}
