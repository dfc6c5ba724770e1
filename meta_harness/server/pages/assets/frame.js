const element = (id) => document.getElementById(id);
const complain = (text) => (element("trouble").textContent = text);

// The server has escaped everything in a painting.
function paint(painting) {
  for (const [id, html] of Object.entries(painting)) element(id).innerHTML = html;
}

async function post(path, body, signal) {
  const reply = await fetch(path, { method: "POST", body: JSON.stringify(body), signal });
  if (!reply.ok) throw new Error((await reply.json()).error);
  complain("");
  return reply;
}

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const blocks = (rest + piece.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const [, name, data] = block.match(/^event: (\w+)\ndata: (.*)$/s) ?? [];
      if (name) yield [name, JSON.parse(data)];
    }
  }
}

let running = null;

// Paints a run as it goes, and gives the number of paintings. While it runs, the button stops it.
async function runOrStop(path, body) {
  if (running) return running.abort();
  const button = element("go"), label = button.textContent;
  running = new AbortController();
  button.textContent = "Stop";
  document.body.classList.add("busy");
  paint({ outcome: "" });
  try {
    let count = 0;
    for await (const [name, data] of events(await post(path, body, running.signal))) {
      if (name === "error") throw new Error(data.error);
      paint(data);
      count += 1;
      if (name === "result") return count;
    }
    throw new Error("The server ended the run early.");
  } catch (error) {
    element("outcome").textContent = running.signal.aborted ? "Stopped." : error.message;
  } finally {
    running = null;
    button.textContent = label;
    document.body.classList.remove("busy");
  }
}

element("logout").onclick = () => post("/logout", {}).finally(() => location.reload());
