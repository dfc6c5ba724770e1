// Asks for this page again while it can still change, and less often the longer the server takes to draw it.
async function refresh() {
  const live = element("live"), began = performance.now();
  if (!live.querySelector("[data-live]")) return;
  try {
    if (!document.hidden) await replace(live);
    complain("");
  } catch (error) {
    complain(`Not updating: ${error.message}`);
  }
  setTimeout(refresh, Math.max(1000, 4 * (performance.now() - began)));
}

async function replace(live) {
  const reply = await fetch(location.href, { headers: { "If-None-Match": live.dataset.tag } });
  if (reply.status === 304) return;
  if (!reply.ok) throw new Error((await reply.json()).error);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").getElementById("live");
  const scrolled = all(".scroll").map((box) => [box.scrollLeft, box.scrollTop]), height = scrollY;
  live.replaceWith(fresh);
  showChosen();
  all(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
  scrollTo(scrollX, height);
}

setTimeout(refresh, 1000);
