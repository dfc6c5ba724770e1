// What the reader has chosen. It outlives each update of a live report.
const chosen = { candidate: null, tabs: new Map(), folds: new Map() };
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function showChosen() {
  const panel = document.getElementById("candidate");
  if (!panel) return;
  panel.best ??= panel.firstElementChild;
  const other = all("template[data-candidate]").find((one) => one.dataset.candidate === chosen.candidate);
  const id = other ? chosen.candidate : panel.dataset.best;
  if (panel.firstElementChild.dataset.shown !== id) {
    panel.replaceChildren(other ? other.content.cloneNode(true) : panel.best);
  }
  for (const link of all("[data-pick]")) link.setAttribute("aria-current", link.dataset.pick === id);
  for (const [card, name] of chosen.tabs) {
    if (!all(`#${card} [data-tab]`).some((tab) => tab.dataset.tab === name)) continue;
    for (const tab of all(`#${card} [data-tab]`)) tab.setAttribute("aria-pressed", tab.dataset.tab === name);
    for (const pane of all(`#${card} [data-pane]`)) pane.hidden = pane.dataset.pane !== name;
  }
  for (const fold of all("details[data-key]")) fold.open = chosen.folds.get(fold.dataset.key) ?? fold.open;
}

function save(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

document.addEventListener("click", (event) => {
  const control = event.target.closest("[data-pick], [data-tab], [data-save], [data-key] > summary");
  if (!control) return;
  const { pick, tab, save: file } = control.dataset;
  if (file) return save(file, control.value);
  // A point or a row means that spec; the other links mean whichever is the best.
  if (pick) chosen.candidate = control.closest(".chart, table") ? pick : null;
  else if (tab) chosen.tabs.set(control.closest("section").id, tab);
  else return chosen.folds.set(control.parentElement.dataset.key, !control.parentElement.open);
  showChosen();
  if (control.closest(".chart")) {
    // The chart stays in view, for the next click.
    event.preventDefault();
    document.querySelector("#tree h2").scrollIntoView({ block: "nearest" });
  }
});
