const element = (id) => document.getElementById(id);
const keyId = document.querySelector("nav").dataset.key;
const NO_ANSWER = "The server does not answer.";
const WATCH_MILLISECONDS = 3000;

function complain(text) {
  element("trouble").textContent = text;
}

// Nothing stays readable. In place of this page, the server will ask for a key.
function lockOut() {
  document.body.hidden = true;
  location.reload();
}

// A request to the server, which throws an error in words unless it succeeds.
async function ask(path, options = {}) {
  let reply;
  try {
    reply = await fetch(path, options);
  } catch (error) {
    throw options.signal?.aborted ? error : new Error(NO_ANSWER);
  }
  if (reply.status === 401) lockOut();
  if (reply.ok || reply.status === 304) return reply;
  const refusal = await reply.json().catch(() => ({ error: `The server answered ${reply.status}.` }));
  throw new Error(refusal.error);
}

const post = (path, body, signal) => ask(path, { method: "POST", body: JSON.stringify(body), signal });

// What was typed and not yet sent. Each tab has its own, and a new tab starts from the latest.
const drafts = {
  read(name) {
    const place = `bth ${keyId} ${name}`;
    return JSON.parse(sessionStorage.getItem(place) ?? localStorage.getItem(place));
  },
  write(name, value) {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(`bth ${keyId} ${name}`, JSON.stringify(value));
  },
};

let isReachable = true;

// Notices a key that was revoked, and a server that has gone or come back.
async function watchLogin() {
  if (document.hidden) return;
  const problem = await ask("/login").then(() => null, (error) => error.message);
  if (isReachable === (problem !== NO_ANSWER)) return;
  isReachable = !isReachable;
  complain(isReachable ? "" : `${NO_ANSWER} This page may be out of date.`);
  document.dispatchEvent(new Event("reachability"));
}

if (keyId) {
  const otherTabs = new BroadcastChannel("bth");
  otherTabs.onmessage = () => (sessionStorage.clear(), lockOut());
  element("logout").onclick = async () => {
    try {
      await post("/logout", {});
    } catch (error) {
      return complain(`You are not logged out. ${error.message}`);
    }
    for (const storage of [sessionStorage, localStorage]) storage.clear();
    otherTabs.postMessage("logged out");
    lockOut();
  };
  setInterval(watchLogin, WATCH_MILLISECONDS);
  document.addEventListener("visibilitychange", watchLogin);
}

// The second half of a double click would land on whatever the first has put there.
document.addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("#go, [data-delete]")) return;
  event.preventDefault();
  event.stopPropagation();
}, true);
