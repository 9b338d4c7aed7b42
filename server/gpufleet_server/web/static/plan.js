// Shows that a plan is being worked out, and holds back a second one meanwhile.
{
  // Longer than the server works on a plan, in case the browser was told to stop.
  const PATIENCE_MS = 15000;
  const form = document.querySelector("form.plan");
  const status = form.querySelector(".working");
  let timer;

  const setBusy = (isBusy) => {
    clearTimeout(timer);
    form.classList.toggle("is-busy", isBusy);
    status.textContent = isBusy ? "Working it out…" : "";
    if (isBusy) timer = setTimeout(setBusy, PATIENCE_MS, false);
  };

  form.addEventListener("submit", (event) => {
    if (form.classList.contains("is-busy")) return event.preventDefault();
    setBusy(true);
    // For the address that it already shows, a browser would only scroll to the answer.
    if (location.search === `?${new URLSearchParams(new FormData(form, event.submitter))}`) {
      event.preventDefault();
      location.reload();
    }
  });
  addEventListener("pageshow", () => {
    setBusy(false);
    form.querySelector("[aria-invalid]")?.focus();
  });
}
