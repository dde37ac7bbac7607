// Numbers and times as words.

const UNKNOWN = "–";
const number = (value) => (value == null ? UNKNOWN : value.toLocaleString("en-US"));
const significant = (value) =>
  number(Number(value >= 1000 ? Math.round(value) : value.toPrecision(3)));
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const listed = (words, type = "conjunction") =>
  new Intl.ListFormat("en-GB", { type }).format(words);
const twoDigits = (value) => String(value).padStart(2, "0");
const pValue = (p) => (p == null ? UNKNOWN : p === 0 ? "0" : p.toExponential(1));

function percent(share) {
  if (share > 0 && share < 0.0001) return "< 0.01%";
  return `${Number((share * 100).toPrecision(share < 0.1 ? 2 : 3))}%`;
}

function bytes(size) {
  if (size == null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = size < 1024 ? 0 : Math.min(Math.floor(Math.log2(size) / 10), units.length - 1);
  return `${significant(size / 1024 ** power)} ${units[power]}`;
}

function duration(seconds) {
  if (seconds == null) return UNKNOWN;
  if (seconds < 1) return `${significant(seconds * 1000)} ms`;
  if (seconds < 120) return `${significant(seconds)} s`;
  if (seconds < 7200) return `${significant(seconds / 60)} min`;
  if (seconds < 172800) return `${significant(seconds / 3600)} h`;
  return `${significant(seconds / 86400)} days`;
}

// A time since boot.
function moment(seconds, digits = 3) {
  if (seconds == null) return UNKNOWN;
  const text = seconds.toFixed(digits);
  if (!USES_CLOCK) return `${text} s`;
  const [whole, fraction] = text.split(".");
  const days = Math.floor(whole / 86400);
  const parts = [Math.floor(whole / 3600) % 24, Math.floor(whole / 60) % 60, whole % 60];
  return `${days ? `${days}d ` : ""}${parts.map(twoDigits).join(":")}${fraction ? `.${fraction}` : ""}`;
}

const wallTime = (wall) => (wall ? `${wall.slice(0, 10)} ${wall.slice(11, 19)} UTC` : UNKNOWN);

function wallSpan(first, last) {
  const isOneDay = first.slice(0, 10) === last.slice(0, 10);
  return `${wallTime(first).slice(0, -4)} to ${wallTime(last).slice(isOneDay ? 11 : 0)}`;
}

const machineName = (machine) => machine || "(no name)";
const bootName = (boot) => boot.slice(0, 8) || "(unknown)";
