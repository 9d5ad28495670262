// Formats each <time> element in the user's locale and time zone.

const MINUTE_SECONDS = 60;
const HOUR_SECONDS = 3600;
const DAY_SECONDS = 86400;
const JUST_NOW_SECONDS = 5;
const DATE_ONLY_LENGTH = "2000-01-01".length;
const FORMATS = {
  hour: new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }),
  clock: new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }),
  date: new Intl.DateTimeFormat(undefined, { dateStyle: "medium" }),
  full: new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" }),
};

export function updateTimestamps() {
  for (const element of document.querySelectorAll("time[datetime]")) {
    const date = new Date(element.dateTime);
    if (Number.isNaN(date.getTime()) || element.dateTime.length <= DATE_ONLY_LENGTH) continue;
    const text = formatTimestamp(date, element.dataset.format);
    if (element.textContent === text) continue;
    element.textContent = text;
    element.title = FORMATS.full.format(date);
  }
}

function formatTimestamp(date, format) {
  const ageSeconds = (Date.now() - date) / 1000;
  if (format === "hour") return FORMATS.hour.format(date);
  if (ageSeconds >= DAY_SECONDS || ageSeconds < -MINUTE_SECONDS) return FORMATS.date.format(date);
  if (format === "clock") return FORMATS.clock.format(date);
  if (ageSeconds < JUST_NOW_SECONDS) return "just now";
  if (ageSeconds < MINUTE_SECONDS) return `${Math.floor(ageSeconds)} s ago`;
  if (ageSeconds < HOUR_SECONDS) return `${Math.floor(ageSeconds / MINUTE_SECONDS)} min ago`;
  return `${Math.floor(ageSeconds / HOUR_SECONDS)} h ago`;
}
