// The machines and their boots, and the choice among them.

const BOOT_ROWS = 12;

function drawPicker() {
  if (!hasManyBoots) return;
  const chooser = (label, options, chosen, choose) => {
    const select = el(
      "select",
      options.map(([value, text]) => attributed(el("option", text), { value })),
    );
    select.value = chosen;
    select.addEventListener("change", () => {
      choose(Number(select.value));
      byId("picker").querySelector(`[name=${label}]`).focus();
    });
    return el("label", el("span.muted", label), attributed(select, { name: label }));
  };
  const machines = [...new Set(report.boots.map((boot) => boot.machine))].sort();
  const bootsOf = (machine) => report.boots.filter((boot) => boot.machine === machine);
  const pickMachine = (index) => {
    const own = bootsOf(machines[index]).reverse();
    pickBoot(
      (
        own.find((boot) => boot.detail && boot.findings) ??
        own.find((boot) => boot.detail) ??
        own[0]
      ).id,
    );
  };
  const describe = (boot) =>
    present([
      wallTime(boot.wall).slice(0, -4),
      bootName(boot.boot),
      boot.findings > 0 && counted(boot.findings, "finding"),
      !boot.detail && "left out",
    ]).join(" · ");
  fill(
    byId("picker"),
    machines.length > 1 &&
      chooser(
        "Machine",
        machines.map((name, index) => [index, machineName(name)]),
        machines.indexOf(state.boot.machine),
        pickMachine,
      ),
    chooser(
      "Boot",
      bootsOf(state.boot.machine).map((boot) => [boot.id, describe(boot)]),
      state.boot.id,
      pickBoot,
    ),
  );
}

function drawLeftOut() {
  const { machine, boot, wall, last_wall: lastWall } = state.boot;
  fill(
    byId("left-out"),
    heading("This boot is left out", el("bdi", machineName(machine)), ` · boot ${bootName(boot)}`),
    el(
      "p",
      "Its findings are counted above, but there was no room for the rest. For a report of its own, name that machine's logs in:",
    ),
    el("pre", `underwatch report LOG... --since ${wall} --until ${lastWall} -o boot.html`),
  );
}

function drawBoots() {
  const { totals, boots } = report;
  const hash = (text) => text && attributed(code(text.slice(0, 8)), { title: text });
  const rows = boots.map((boot) => [
    guestText(machineName(boot.machine)),
    button("button.link", bootName(boot.boot), () => showSpan(boot.id, boot.start, boot.stop)),
    wallTime(boot.wall),
    duration(boot.stop - boot.start),
    number(boot.events),
    boot.findings ? el("b.red", number(boot.findings)) : "0",
    boot.detail ? (boot.detail.facts.ending ?? "not in the log") : el("span.muted", "left out"),
    ...["version", "image_hash", "settings_hash"].map((name, index) =>
      (index ? hash : String)(boot.detail?.facts[name] ?? ""),
    ),
  ]);
  const list = table(
    [
      "Machine",
      "Boot",
      "First event",
      ">Covers",
      ">Events",
      ">Findings",
      "End",
      "Version",
      "Image",
      "Settings",
    ],
    rows,
  );
  list.classList.toggle("tall", rows.length > BOOT_ROWS);
  const detailed = boots.filter((boot) => boot.detail).length;
  fill(
    byId("boots"),
    heading(
      "Boots",
      hasManyBoots && `${counted(totals.boots, "boot")} of ${counted(totals.machines, "machine")}`,
    ),
    detailed < totals.boots &&
      el(
        "p.blind",
        `The findings cover all boots. ${number(detailed)} have a timeline`,
        boots.length < totals.boots && ` and ${number(boots.length)} are listed`,
        ": those with the gravest findings, and then each machine's newest. For others use ",
        code("--since"),
        " and ",
        code("--until"),
        ".",
      ),
    list,
  );
}
