// A block, since the server's pages put their own scripts in the same element.
{
  const PAGE = 50;
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  // What the reader has chosen. It outlives each update of a live report, and the spec outlives a reload.
  const chosen = {
    candidate: new URLSearchParams(location.search).get("spec"),
    tabs: new Map(),
    folds: new Map(),
    search: "",
    group: null,
    shown: PAGE,
  };

  const showCandidate = (panel) => {
    if (panel.firstElementChild.dataset.shown === panel.dataset.featured) panel.featured = panel.firstElementChild;
    const other = all("template[data-candidate]").find((one) => one.dataset.candidate === chosen.candidate);
    const id = other ? chosen.candidate : panel.dataset.featured;
    if (panel.firstElementChild.dataset.shown !== id) {
      panel.replaceChildren(other ? other.content.cloneNode(true) : panel.featured);
    }
    for (const link of all("[data-pick]")) link.setAttribute("aria-current", link.dataset.pick === id);
  };

  const showTabs = () => {
    for (const [card, name] of chosen.tabs) {
      if (!all(`#${card} [data-tab]`).some((tab) => tab.dataset.tab === name)) continue;
      for (const tab of all(`#${card} [data-tab]`)) tab.setAttribute("aria-pressed", tab.dataset.tab === name);
      for (const pane of all(`#${card} [data-pane]`)) pane.hidden = pane.dataset.pane !== name;
    }
  };

  // Read once for each row, and again when a live report has changed.
  let texts = new WeakMap();
  const searchable = (row) => {
    if (!texts.has(row)) texts.set(row, all("summary .pill, dd", row).map((part) => part.textContent).join(" ").toLowerCase());
    return texts.get(row);
  };

  const showFailures = () => {
    const box = document.getElementById("search-failures");
    if (!box) return;
    if (box.value !== chosen.search) box.value = chosen.search;
    const phrase = chosen.search.trim().toLowerCase();
    let found = 0;
    for (const row of all("#failures > details")) {
      const inGroup = chosen.group === null || row.dataset.in === chosen.group;
      const fits = inGroup && (!phrase || searchable(row).includes(phrase));
      if (fits) found += 1;
      row.toggleAttribute("hidden", !fits || found > chosen.shown);
      if (row.open) showPath(row);
    }
    const isFiltered = phrase || chosen.group !== null;
    document.getElementById("failures-found").textContent = isFiltered ? `${found.toLocaleString("en")} found` : "";
    document.getElementById("more-failures").hidden = found <= chosen.shown;
    for (const button of all("[data-group]")) button.setAttribute("aria-pressed", button.dataset.group === chosen.group);
  };

  // Failures that went the same way share one drawing of it.
  const showPath = (row) => {
    const path = document.querySelector(`#wrong template[data-path="${row.dataset.way}"]`);
    if (path && !row.querySelector(".trace")) row.append(path.content.cloneNode(true));
  };

  window.showChosen = () => {
    const panel = document.getElementById("candidate");
    if (!panel) return;
    texts = new WeakMap();
    showCandidate(panel);
    showTabs();
    for (const fold of all("details[data-key]")) fold.open = chosen.folds.get(fold.dataset.key) ?? fold.open;
    showFailures();
  };

  const choose = (id) => {
    if (id !== chosen.candidate) Object.assign(chosen, { candidate: id, group: null, shown: PAGE });
    const address = new URL(location.href);
    if (id === null) address.searchParams.delete("spec");
    else address.searchParams.set("spec", id);
    // A page that is embedded has no address of its own to change.
    if (/^(https?|file):$/.test(address.protocol)) history.replaceState(null, "", address);
  };

  const save = (name, text) => {
    const href = URL.createObjectURL(new Blob([text]));
    Object.assign(document.createElement("a"), { href, download: name }).click();
  };

  document.addEventListener("click", (event) => {
    const controls = "[data-pick], [data-tab], [data-save], [data-group], #more-failures, [data-key] > summary";
    const control = event.target.closest(controls);
    if (!control?.closest("#report")) return;
    const { pick, tab, group, save: file } = control.dataset;
    if (file) return save(file, control.value);
    if (control.matches("summary")) {
      showPath(control.parentElement);
      return chosen.folds.set(control.parentElement.dataset.key, !control.parentElement.open);
    }
    // A point or a row means that spec; the other links mean whichever the page features.
    if (pick) choose(control.closest(".chart, table, .offer") ? pick : null);
    else if (tab) chosen.tabs.set(control.closest("section").id, tab);
    else if (group) Object.assign(chosen, { group: group === chosen.group ? null : group, shown: PAGE });
    else chosen.shown *= 4;
    showChosen();
  });

  document.addEventListener("input", (event) => {
    if (event.target.id !== "search-failures") return;
    Object.assign(chosen, { search: event.target.value, shown: PAGE });
    showFailures();
  });

  showChosen();
}
