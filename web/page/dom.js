// Element creation and in-place DOM updates. Strings become text nodes, and are never parsed as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// Element factories, named for their namespaces. Children may be nested arrays, and falsy ones other than 0 are skipped.
export const html = (tag, attributes, ...children) => populateElement(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

/** Set the children of `parent`, changing only the nodes that differ, so that focus and scroll position are preserved. */
export function updateChildren(parent, ...children) {
  patchChildren(parent, html("div", null, children));
}

function patchChildren(target, source) {
  const [oldNodes, newNodes] = [[...target.childNodes], [...source.childNodes]];
  for (const oldNode of oldNodes.slice(newNodes.length)) oldNode.remove();
  newNodes.forEach((newNode, index) => {
    const oldNode = oldNodes[index];
    if (!oldNode) target.append(newNode);
    else if (oldNode.isEqualNode(newNode)) return;
    else if (oldNode.nodeName !== newNode.nodeName || !newNode.attributes) oldNode.replaceWith(newNode);
    else {
      for (const name of oldNode.getAttributeNames()) if (!newNode.hasAttribute(name)) oldNode.removeAttribute(name);
      for (const { name, value } of newNode.attributes) oldNode.setAttribute(name, value);
      patchChildren(oldNode, newNode);
    }
  });
}

/** Return SVG path data through the [x, y] `points`. A null point breaks the line. */
export function buildPathData(points) {
  const formatPoint = (point, index) => (points[index - 1] ? "L" : "M") + point.map((value) => value.toFixed(1));
  return points.map((point, index) => (point ? formatPoint(point, index) : "")).join("");
}
