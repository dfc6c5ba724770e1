const API = "/api/polarislink";
const form = element("search"), fields = form.elements, source = element("source");
const kept = [...fields].filter((field) => field.name);
let uploading = Promise.resolve(true);

function say(text, isProblem = false) {
  Object.assign(element("problem"), { textContent: text, className: isProblem ? "prose bad" : "prose muted" });
  if (isProblem) element("problem").scrollIntoView({ block: "nearest" });
}

// Runs a step after the uploads before it. Gives whether it succeeded.
function attempt(doing, step) {
  uploading = uploading.then(async () => {
    say(doing);
    try {
      await step();
    } catch (error) {
      say(error.message, true);
      return false;
    }
    say("");
    changed();
    return true;
  });
  return uploading;
}

async function upload(file) {
  const body = new FormData();
  body.set("file", file);
  return (await (await ask(`${API}/drive/upload`, { method: "POST", body })).json()).file;
}

function changed() {
  const hasSpec = Boolean(fields.spec.value.trim());
  element("drafting").hidden = hasSpec;
  if (!hasSpec || !source.value) source.value = hasSpec ? "own" : "";
  drafts.write("search", Object.fromEntries(kept.map((field) => [field.name, field.value])));
}

function parameters() {
  const given = {};
  for (const field of kept) {
    if (!field.value.trim() || field.name === "name" || field.closest("[hidden]")) continue;
    given[field.name] = field.type === "number" ? field.valueAsNumber : field.value;
  }
  for (const name of ["answer", "minimize"]) if (given[name]) given[name] = [given[name].trim()];
  return given;
}

for (const chooser of form.querySelectorAll("[data-for]")) {
  const menu = fields[chooser.dataset.for];
  menu.onchange = () => (chooser.value = "");
  chooser.onchange = async () => {
    const [file] = chooser.files;
    if (!file) return;
    menu.value = "";
    const isStored = await attempt(`Uploading ${file.name}…`, async () => {
      const stored = await upload(file);
      menu.add(new Option(stored.name, stored.id, false, true), 1);
    });
    if (!isStored) chooser.value = "";
  };
}

element("spec-upload").onchange = ({ target }) => {
  attempt("Uploading…", async () => {
    for (const file of target.files) {
      await upload(file);
      if (!file.name.toLowerCase().endsWith(".bt")) continue;
      fields.spec.value = await file.text();
      source.value = "own";
    }
  });
};

source.onchange = () => {
  const [{ value, dataset }] = source.selectedOptions;
  attempt("", async () => {
    const isStored = "file" in dataset;
    fields.spec.value = isStored ? await (await ask(`${API}/drive/files/${value}`)).text() : (dataset.text ?? "");
    source.value = value;
  });
};

form.oninput = ({ target }) => {
  if (target === fields.spec) source.value = "own";
  if (target.name) changed();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  element("go").disabled = true;
  const isStarted = await attempt("Checking the spec and the cases…", async () => {
    const given = parameters();
    if (!given.cases && !(given.spec && "evaluator" in form.dataset)) throw new Error("Choose a table of cases first.");
    const job = { parameters: given, strategyName: fields.name.value.trim() || null };
    job.timeoutSeconds = (given.seconds ?? 3600) + 3600; // The budget ends it. The rest is for the test cases.
    const { jobId } = await (await post(`${API}/compute/dispatch`, job)).json();
    location.assign(`/runs/${jobId}`);
  });
  element("go").disabled = isStarted;
};

const draft = drafts.read("search") ?? {};
for (const field of kept) {
  field.value = draft[field.name] ?? field.value;
  if (field.selectedIndex === -1) field.selectedIndex = 0; // That file is gone.
  if (field.value) field.closest("details")?.setAttribute("open", "");
}
addEventListener("pageshow", () => (element("go").disabled = false));
changed();
