// The parts of a page on which a call is decided: its buttons and its context.

// A double click must not decide the ticket that its first click opened. So the buttons work only
// once the page has been shown, and they have been left alone, for this long.
const PAUSE_MS = 900;

function enableAfterPause(bar) {
  let timer;
  const enable = () => bar.querySelectorAll("button").forEach((button) => (button.disabled = false));
  const restart = () => {
    clearTimeout(timer);
    timer = setTimeout(enable, PAUSE_MS);
  };
  bar.addEventListener("pointerdown", restart);
  requestAnimationFrame(restart);
}

async function readContext(section) {
  const [result, button] = [section.querySelector("[data-url]"), section.querySelector("button")];
  const show = (name) => (result.innerHTML = section.querySelector(`template.${name}`).innerHTML);
  button.onclick = () => readContext(section);
  button.disabled = true;
  show("reading");
  try {
    const reply = await fetch(result.dataset.url, { redirect: "error" });
    if (!reply.ok) throw new Error(reply.statusText);
    result.innerHTML = await reply.text();
  } catch {
    show("failed");
  }
  button.disabled = false;
}

document.querySelectorAll(".decision > .buttons").forEach(enableAfterPause);
document.querySelectorAll("#context").forEach(readContext);
