// Keeps a page up to date. Only what the server has changed is touched, so focus, selection and scrolling stay.
const onScreen = new WeakMap(); // From a node as the server sent it to the node that shows it.
let sent = element("live").cloneNode(true);
let refreshTimer;

function pairUp(original, shown) {
  onScreen.set(original, shown);
  original.childNodes.forEach((child, index) => pairUp(child, shown.childNodes[index]));
  return shown;
}

const copyOf = (original) => pairUp(original, document.importNode(original, true));
const identity = (node) => `${node.nodeName} ${node.id}`;

function patch(before, after) {
  const shown = onScreen.get(before);
  if (before.nodeName === "TEMPLATE" && before.outerHTML !== after.outerHTML) return shown.replaceWith(copyOf(after));
  onScreen.set(after, shown);
  if (before.nodeType !== Node.ELEMENT_NODE) {
    if (before.nodeValue !== after.nodeValue) shown.nodeValue = after.nodeValue;
    return;
  }
  for (const { name } of before.attributes) if (!after.hasAttribute(name)) shown.removeAttribute(name);
  for (const attribute of after.attributes) {
    if (before.getAttribute(attribute.name) !== attribute.value) shown.setAttributeNode(attribute.cloneNode());
  }
  patchChildren(before, after, shown);
}

// Each new child with the old one that it continues, if any. A text goes with the node in front of it.
function matched(before, after) {
  const elements = Map.groupBy(before.children, identity);
  let next = before.firstChild;
  return [...after.childNodes].map((child) => {
    let old = next?.nodeName === child.nodeName ? next : null;
    if (child.nodeType === Node.ELEMENT_NODE) old = elements.get(identity(child))?.shift();
    next = old?.nextSibling;
    return [old, child];
  });
}

function patchChildren(before, after, shown) {
  const pairs = matched(before, after), kept = new Set(pairs.map(([old]) => old));
  for (const old of before.childNodes) if (!kept.has(old)) onScreen.get(old).remove();
  let previous = null;
  for (const [old, child] of pairs) {
    if (old) patch(old, child);
    const node = old ? onScreen.get(child) : copyOf(child);
    if (old && node.parentNode !== shown) continue; // The page's own script has put it aside.
    const isInOrder = old && (!previous || previous.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING);
    if (!isInOrder) shown.insertBefore(node, previous ? previous.nextSibling : shown.firstChild);
    previous = node;
  }
}

// Asks again while the page can still change, and less often the longer the server takes to draw it.
async function refresh() {
  clearTimeout(refreshTimer);
  if (!sent.querySelector("[data-live]")) return;
  const began = performance.now();
  try {
    if (!document.hidden) await update();
    if (element("trouble").textContent.startsWith("Not updating")) complain("");
  } catch (error) {
    complain(`Not updating. ${error.message}`);
  }
  clearTimeout(refreshTimer);
  refreshTimer = setTimeout(refresh, Math.min(15000, Math.max(700, 4 * (performance.now() - began))));
}

async function update() {
  const known = sent, reply = await ask(location.href, { headers: { "If-None-Match": known.dataset.tag } });
  if (reply.status === 304) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  if (sent !== known) return; // Another request was quicker.
  patch(known, fresh);
  sent = fresh;
  window.showChosen?.();
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-delete]");
  if (!button) return;
  button.disabled = true;
  await ask(button.dataset.delete, { method: "DELETE" }).catch((error) => complain(error.message));
  await refresh();
  button.disabled = false;
});

pairUp(sent, element("live"));
refreshTimer = setTimeout(refresh, 700);
