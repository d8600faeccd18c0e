// Reloading would close what is open and lose a command that is being copied, so only <main> is replaced.
async function refresh() {
  try {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(5000) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const main = page.querySelector("main");
    const paused = !getSelection().isCollapsed;
    for (const { id } of document.querySelectorAll("details[open]")) {
      page.getElementById(id)?.setAttribute("open", "");
    }
    if (!main) throw new Error("not the status page");
    if (!paused) {
      const focused = document.activeElement.closest("details")?.id;
      const scrolled = [...document.querySelectorAll("details[open] .names")].map((list) => [list.id, list.scrollTop]);
      document.querySelector("main").replaceWith(main);
      document.title = page.title;
      for (const [id, top] of scrolled) document.getElementById(id)?.scrollTo(0, top);
      if (focused) document.getElementById(focused)?.querySelector("summary").focus({ preventScroll: true });
    }
    document.getElementById("paused").hidden = !paused;
    document.getElementById("lost").hidden = true;
  } catch {
    document.getElementById("lost").hidden = false;
    document.title = "No answer · tickgate";
  }
  setTimeout(refresh, 2000);
}
setTimeout(refresh, 2000);
