// The selected route, direction and stop. They are stored in the URL fragment, so bookmarks, links and Back work.

export const readSelection = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function buildLink({ route, operator, direction, stop }) {
  const parameters = Object.entries({ route, operator: operator || null, direction, stop });
  return `#${new URLSearchParams(parameters.filter(([, value]) => value != null))}`;
}

export const isSameRoute = (a, b) => a.route === b.route && (a.operator ?? "") === (b.operator ?? "");
