// Makes a part of the page equal to a newer copy by changing only what differs, so that focus,
// ticks, open details and scroll positions stay as they are.

const VISITORS_OWN = new Set(["open"]);

// Rows must not move under someone who is pointing at them, has ticked one, or scrolled into them.
function isInUse(list) {
  return (
    list.matches(":hover") ||
    list.querySelector(":checked, :focus-visible") !== null ||
    list.getBoundingClientRect().top < 0
  );
}

function copyAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !VISITORS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !VISITORS_OWN.has(name)) old.setAttribute(name, value);
  }
}

// Not `node.id`: in a form, that is its field of that name.
const keyOf = (node) => node.getAttribute?.("id") ?? "";
const kindOf = (node) => `${node.nodeName}#${keyOf(node)}`;

function morphChildren(old, fresh, force) {
  const spare = Map.groupBy(old.childNodes, kindOf);
  const wanted = [...fresh.childNodes].map((node) => {
    const twin = spare.get(kindOf(node))?.shift();
    if (twin) morph(twin, node, force);
    return twin ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let place = old.firstChild;
  for (const node of wanted) {
    // Moving an element takes its focus away, so the others move around it.
    if (node === place || (node.parentNode === old && node.contains(document.activeElement))) {
      place = node.nextSibling;
    } else {
      old.insertBefore(node, place);
    }
  }
}

// Updates the rows that are there, and dims those that have left. The rest of the card stands.
function morphRowsInPlace(list, fresh) {
  const rows = new Map([...fresh.querySelectorAll("[id]")].map((row) => [keyOf(row), row]));
  for (const row of list.children) {
    if (rows.has(keyOf(row))) morph(row, rows.get(keyOf(row)), false);
    else row.classList.add("stale");
  }
}

// `force` is for the visitor's own changes, which rearrange even a list that is in use.
export function morph(old, fresh, force) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep")) return;
  const list = old.classList.contains("card") && old.querySelector("[data-list]");
  if (list && !force && isInUse(list)) return morphRowsInPlace(list, fresh);
  copyAttributes(old, fresh);
  morphChildren(old, fresh, force);
}
