// The frame that every sort of finding is shown in.

const FIRST_ROWS = 3;

function findingRow(finding, ...what) {
  const { id, time, last_time: lastTime } = finding;
  const when = bootsById.has(id)
    ? button("button.link", moment(time), () => showSpan(id, time, lastTime ?? time))
    : moment(time);
  const place =
    hasManyBoots &&
    el("div", guestText(machineName(finding.machine)), ` · boot ${bootName(finding.boot)}`);
  const undone = wasUndone(id, time, lastTime ?? time);
  const wall = el("span.muted", " ", wallTime(finding.wall));
  return el(
    "div.finding",
    el("div.when", when, wall, place),
    el("div.what", what, undone && el("span.tag.undone", "later rolled back")),
  );
}

function processLink(finding, field, value) {
  const { columns = [], rows = [] } = bootsById.get(finding.id)?.detail?.processes ?? {};
  const column = columns.indexOf(field);
  if (!rows.some((row) => row[column] === Number(value))) return value;
  const show = () => showProcesses(finding.id, `${field}:${value}`);
  return button("button.link", String(value), show, `Find ${field} ${value} among the processes`);
}

function card(colour, title, aside, rows, ...notes) {
  const top = el("div.card-title", el("h3", title), el("span.muted", aside));
  return el(`article.card.${colour}`, top, folded(rows, FIRST_ROWS), notes);
}

function omission(count, what, tableName) {
  const command = code(`underwatch query LOG "from ${tableName}"`);
  return count > 0 && note(`Not listed: ${what(count)}. `, command, " has them all.");
}

const unlisted = ({ total, rows }, tableName) =>
  omission(total - rows.length, (count) => `${number(count)} more`, tableName);
