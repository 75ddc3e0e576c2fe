// Formatting of numbers, times and names for display.

export const MISSING_VALUE = "–";

export const formatCount = (count, singular, plural = `${singular}s`) => `${count} ${count === 1 ? singular : plural}`;
export const formatPercent = (ratio) => (ratio == null ? MISSING_VALUE : `${Math.round(ratio * 100)}%`);
export const truncateText = (text, maxLength) =>
  [...text].length > maxLength ? `${[...text].slice(0, maxLength - 1).join("")}…` : text;

const formatMinutes = (seconds) => `${(seconds / 60).toFixed(seconds < 597 ? 1 : 0)} min`;

export function formatDuration(seconds) {
  if (seconds == null) return MISSING_VALUE;
  if (seconds < 60) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? formatMinutes(seconds) : `${Math.round(seconds / 3600)} h`;
}

export function formatExcessWait(seconds) {
  if (seconds == null) return MISSING_VALUE;
  return seconds < 3 ? "none" : `+${formatMinutes(seconds)}`;
}

// Times are displayed in the agency's time zone, not the browser's.
const shiftToAgencyTime = (status, seconds) => new Date((seconds + status.utc_offset_s) * 1000);
export const formatTime = (status, seconds, withSeconds = false) =>
  shiftToAgencyTime(status, seconds).toISOString().slice(11, withSeconds ? 19 : 16);
export const formatDate = (status) =>
  shiftToAgencyTime(status, status.clock).toLocaleDateString("en-GB", { dateStyle: "medium", timeZone: "UTC" });

const INTERSECTION_PATTERN = /^(.+?) ?((?:[&@/+]|(?<= )(?:at|and) ).+)$/i;

/** Return the name of `stops[index]`. "Mission St & 24th St" is "& 24th St" if the previous stop is on Mission St too. */
export function formatStopName(stops, index) {
  const [match, previousMatch] = [stops[index], stops[index - 1]].map((stop) => stop?.name.match(INTERSECTION_PATTERN));
  return match && match[1] === previousMatch?.[1] && index < stops.length - 1 ? match[2] : stops[index].name;
}

export const formatTrip = ({ trip_id, block_id, service_date }) =>
  [`Trip ${trip_id}`, block_id && `block ${block_id}`, service_date && `service date ${service_date}`].filter(Boolean).join(", ");

export function formatDirection(direction) {
  return direction.ring ? `Ring ${direction.direction}` : `To ${direction.stops.at(-1).name}`;
}
