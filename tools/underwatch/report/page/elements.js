// Builds the page. Strings only ever become text nodes, so no guest text is parsed as markup.

const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// `tag` may carry classes, as in "span.tag.red".
function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

function attributed(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const fill = (element, ...children) => element.replaceChildren(...present(children));
const guestText = (text) => el("bdi.guest", text);
const code = (text) => el("code", text);
const note = (...children) => el("p.note", children);
const heading = (title, ...aside) => el("div.heading", el("h2", title), el("span.muted", aside));

function button(tag, label, action, title) {
  const element = attributed(el(tag, label), { type: "button" });
  if (title) attributed(element, { title, "aria-label": title });
  element.addEventListener("click", action);
  return element;
}

// Each column is a heading, with a leading ">" if it holds numbers.
function table(columns, rows) {
  const cell = (tag, index, content) =>
    el(columns[index][0] === ">" ? `${tag}.number` : tag, content);
  const head = el(
    "tr",
    columns.map((title, index) => cell("th", index, title.replace(">", ""))),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      row.map((content, index) => cell("td", index, content)),
    ),
  );
  return el("div.scrolls", el("table", el("thead", head), el("tbody", body)));
}

function pairs(entries) {
  const known = entries.filter(([, value]) => value != null && value !== false && value !== "");
  return el(
    "span.pairs",
    known.map(([name, value]) => [el("span", el("span.muted", name), " ", value), " "]),
  );
}

// Each is a name, a value and a remark.
function figures(entries) {
  const figure = ([name, value, remark]) =>
    el("div", el("dt", name), el("dd", value), el("dd.muted", remark));
  return el("dl.figures", entries.map(figure));
}

function barList(entries, colour, describe) {
  const most = d3.max(entries, ([, value]) => value);
  const total = d3.sum(entries, ([, value]) => value);
  const rows = entries.map(([name, value]) => {
    const bar = el(`span.bar.${colour}`);
    bar.style.width = `${(100 * value) / (most || 1)}%`;
    const share = el("td.number.muted", percent(value / (total || 1)));
    return el("tr", el("th", name), el("td.track", bar), el("td.number", describe(value)), share);
  });
  return el("table.bars", el("tbody", rows));
}

// The first few rows of a list, and a button for the rest.
function folded(rows, count) {
  const rest = rows.length > count + 1 ? rows.slice(count) : [];
  const unfold = (event) => {
    event.target.replaceWith(...rest);
    rest[0].querySelector("button")?.focus();
  };
  const more =
    rest.length > 0 && button("button.link.more", `Show ${number(rest.length)} more`, unfold);
  return [rows.slice(0, rows.length - rest.length), more];
}
