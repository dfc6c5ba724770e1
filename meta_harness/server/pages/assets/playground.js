const editor = element("spec"), verdict = element("verdict"), drawing = element("drawing");
const typed = new Map();
let timer, checked = Promise.resolve();

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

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
    const field = make("input", { value: typed.get(name) ?? "", placeholder: usual ? `${type} = ${usual}` : type });
    field.oninput = () => typed.set(name, field.value);
    const label = make("label", { textContent: name });
    label.append(field);
    return label;
  }));
}

function goTo({ line, column }) {
  const place = editor.value.split("\n").slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, column - 1);
  editor.focus();
  editor.setSelectionRange(place, place);
}

async function check() {
  const spec = editor.value;
  timer = null;
  const found = await post("/playground/check", { spec }).then((r) => r.json(), (error) => ({ fault: error.message }));
  if (spec !== editor.value) return;
  const place = found.line ? `Line ${found.line}, column ${found.column}: ` : "";
  verdict.textContent = found.fault ? place + found.fault : `✓ Valid, ${found.size} nodes`;
  verdict.className = found.fault ? "bad" : "good";
  verdict.onclick = found.line ? () => goTo(found) : null;
  drawing.classList.toggle("stale", Boolean(found.fault));
  numberLines(found.line);
  if (found.fault) return;
  showInputs(found.inputs);
  if (!running) paint({ drawing: found.tree, outcome: "" });
}

function edited() {
  numberLines();
  clearTimeout(timer);
  timer = setTimeout(() => (checked = check()), 200);
}

editor.oninput = edited;
editor.onkeydown = (event) => {
  if (event.key !== "Enter" || event.ctrlKey || event.metaKey || event.isComposing) return;
  event.preventDefault();
  const indent = editor.value.slice(0, editor.selectionStart).split("\n").pop().match(/^ */)[0];
  document.execCommand("insertText", false, `\n${indent}`); // The only way that keeps undo working.
};
for (const button of document.querySelectorAll("[data-example]")) {
  button.onclick = () => ((editor.value = button.value), edited());
}
element("playground").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.preventDefault(), element("go").click();
};
element("playground").onsubmit = async (event) => {
  event.preventDefault();
  // A check that ended after the run would paint over it.
  if (timer) clearTimeout(timer), (checked = check());
  await checked;
  drawing.classList.remove("replay");
  const paintings = await runOrStop("/playground/run", { spec: editor.value, inputs: Object.fromEntries(typed) });
  if (paintings !== 1) return;
  const lit = drawing.querySelectorAll('[data-node]:not([data-status="idle"], [data-status=""])');
  lit.forEach((row, index) => row.style.setProperty("--turn", index * Math.min(70, 900 / lit.length)));
  drawing.classList.add("replay");
};
checked = check();
