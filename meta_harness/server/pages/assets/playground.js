const form = element("playground"), editor = element("spec"), verdict = element("verdict");
const drawing = element("drawing"), outcome = element("outcome"), button = element("go");
const draftName = `playground ${location.search}`, draft = drafts.read(draftName);
const typed = new Map(Object.entries(draft?.inputs ?? {}));
const within = `?workspace=${form.dataset.workspace}`;
let timer, checked, running = null, idleTree = "";

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const current = () => ({ spec: editor.value, inputs: Object.fromEntries(typed) });
const remember = () => drafts.write(draftName, current());

// The server has escaped everything in a painting.
function paint(painting) {
  for (const [id, html] of Object.entries(painting)) element(id).innerHTML = html;
}

// Takes away the colors and the outputs of the last run.
function showIdle(words = "") {
  drawing.classList.remove("replay");
  drawing.innerHTML = idleTree;
  outcome.textContent = words;
}

function numberLines(faulty) {
  const lines = editor.value.split("\n");
  editor.rows = lines.length + 1;
  const numbers = lines.map((_, i) => make("div", { textContent: i + 1, className: i + 1 === faulty ? "faulty" : "" }));
  element("gutter").replaceChildren(...numbers);
}

function showInputs(inputs) {
  const box = element("inputs"), described = JSON.stringify(inputs);
  if (box.dataset.described === described) return;
  box.dataset.described = described;
  box.replaceChildren(...inputs.map(({ name, type, default: usual }) => {
    const field = make("input", { value: typed.get(name) ?? "", placeholder: usual ? `${type} = ${usual}` : type, dir: "auto" });
    field.oninput = () => (typed.set(name, field.value), remember());
    const label = make("label", { textContent: name });
    label.append(field);
    return label;
  }));
}

function goTo({ line, column }) {
  const place = editor.value.split("\n").slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, column - 1);
  editor.focus({ preventScroll: true });
  editor.setSelectionRange(place, place);
  element("gutter").children[line - 1]?.scrollIntoView({ block: "center" });
}

async function check() {
  const spec = editor.value;
  timer = null;
  const found = await post(`/playground/check${within}`, { spec }).then((reply) => reply.json(), (error) => ({ fault: error.message }));
  if (spec !== editor.value) return;
  const place = found.line ? `Line ${found.line}, column ${found.column}: ` : "";
  verdict.textContent = found.fault ? place + found.fault : `✓ Valid, ${found.size} ${found.size === 1 ? "node" : "nodes"}`;
  verdict.className = found.fault ? "bad" : "good";
  verdict.onclick = found.line ? () => goTo(found) : null;
  drawing.classList.toggle("stale", Boolean(found.fault));
  numberLines(found.line);
  if (!found.fault) {
    idleTree = found.tree;
    showInputs(found.inputs);
    drafts.write(`${draftName} inputs`, found.inputs);
  }
  if (!running) showIdle();
}

function edited() {
  running?.abort(); // Its colors would be those of another spec.
  remember();
  numberLines();
  clearTimeout(timer);
  timer = setTimeout(() => (checked = check()), 200);
}

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read().catch(() => ({ done: true }))).done; ) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

// Paints a run as it goes. One that took no time is replayed from the top down.
async function paintRun(signal) {
  let isFirst = true;
  for await (const [name, data] of events(await post(`/playground/run${within}`, current(), signal))) {
    if (name === "error") throw new Error(data.error);
    paint(data);
    if (name === "result") return isFirst && replay();
    isFirst = false;
  }
  throw new Error("The server ended the run early.");
}

function replay() {
  const lit = drawing.querySelectorAll('[data-node]:not([data-status="idle"], [data-status=""])');
  lit.forEach((row, index) => row.style.setProperty("--turn", index * Math.min(70, 900 / lit.length)));
  drawing.classList.add("replay");
}

form.onsubmit = async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  // A check that ended after the run would paint over it.
  if (timer) clearTimeout(timer), (checked = check());
  await checked;
  if (running) return;
  running = new AbortController();
  button.textContent = "Stop";
  showIdle();
  try {
    await paintRun(running.signal);
  } catch (error) {
    showIdle(running.signal.aborted ? "Stopped." : error.message);
  }
  running = null;
  button.textContent = "Run";
  outcome.scrollIntoView({ block: "nearest" });
};

form.onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.preventDefault(), button.click();
};
editor.oninput = edited;
editor.onkeydown = (event) => {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
  event.preventDefault();
  const indent = editor.value.slice(0, editor.selectionStart).split("\n").pop().match(/^ */)[0];
  document.execCommand("insertText", false, `\n${indent}`); // The only way that keeps undo working.
};
for (const example of document.querySelectorAll("[data-example]")) {
  example.onclick = () => ((editor.value = example.value), edited());
}
element("improve").onclick = () => drafts.write("search", { ...drafts.read("search"), spec: editor.value });
// A server that has come back may have other leaves.
document.addEventListener("reachability", () => isReachable && !running && (checked = check()));

editor.value = draft?.spec ?? editor.value;
showInputs(drafts.read(`${draftName} inputs`) ?? []); // They stay while the draft is invalid.
checked = check();
